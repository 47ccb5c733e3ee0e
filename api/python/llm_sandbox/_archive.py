"""This machine's side of a transfer. A sandbox is a stranger, and so is what it sends."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO

from ._errors import SandboxError

MAX_ENTRIES = 100_000


@contextlib.contextmanager
def whole_file(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Write a file that gets its name only once it is complete. A link of that name is replaced, not followed."""
    partial = path.with_name(f".llm-sandbox-{secrets.token_hex(8)}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def pack(folder: Path, archive: IO[bytes]) -> None:
    """Write a tar of what a folder holds."""
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for child in sorted(folder.iterdir()):
            tar.add(child, child.name)


def unpack(archive: IO[bytes], folder: Path, max_bytes: int) -> list[str]:
    """Unpack a tar, and give the names of the entries that are not safe to make."""
    skipped, total = [], 0
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            for count, entry in enumerate(tar, 1):
                total += max(entry.size, 0)  # A sparse file is larger than its share of the archive.
                if count > MAX_ENTRIES or total > max_bytes:
                    raise SandboxError(f"unpack: more than {MAX_ENTRIES} entries or {max_bytes} bytes")
                path = place(folder, entry.name, entry.isdir())
                content = tar.extractfile(entry) if entry.isfile() else None
                if content:
                    with whole_file(path, 0o755 if entry.mode & 0o100 else 0o644) as file:
                        shutil.copyfileobj(content, file)
                elif entry.issym() and leads_down(entry.linkname):
                    path.unlink(missing_ok=True)
                    path.symlink_to(entry.linkname)
                elif not entry.isdir():
                    skipped.append(entry.name)
    except tarfile.TarError as error:
        raise SandboxError(f"unpack: {error}") from error
    return skipped


def place(folder: Path, name: str, is_dir: bool) -> Path:
    """Make the folders of an entry, and give its path. It is below folder, and no link is on the way."""
    parts = PurePath(name).parts
    if not leads_down(name) or not (parts or is_dir):
        raise SandboxError(f"unpack {name!r}: it is not inside the folder")
    parent = folder
    for part in parts if is_dir else parts[:-1]:
        parent /= part
        if parent.is_symlink():
            raise SandboxError(f"unpack {name!r}: it leads through a link")
        parent.mkdir(exist_ok=True)
    return folder.joinpath(*parts)


def leads_down(name: str) -> bool:
    """Tell whether a path stays below where it starts."""
    path = PurePath(name)
    return not path.anchor and ".." not in path.parts
