"""The files of a sandbox."""

from __future__ import annotations

import os
import tarfile
import tempfile
from pathlib import Path
from typing import IO

from ._archive import unpack, whole_file
from ._client import MAX_BYTES, Client, query
from ._errors import SandboxError
from ._replies import Entry, build

# The method Files.list hides the built-in within its class.
Names = list[str]
Entries = list[Entry]


class Files:
    """`Sandbox.files`. A relative path starts at /workspace. What is read comes whole, or the call raises."""

    def __init__(self, client: Client, session: str) -> None:
        self._client, self._session = client, session

    def write(self, path: str, content: str | bytes | IO[bytes], *, mode: int | None = None) -> None:
        """Replace a file in one step, and make the folders that it needs."""
        octal = None if mode is None else f"{mode:03o}"
        body = content.encode() if isinstance(content, str) else content
        self._put("/files/raw" + query(path=path, mode=octal), body)

    def read(self, path: str, *, max_bytes: int = MAX_BYTES) -> bytes:
        """Give the bytes of a file."""
        with self._client.open("GET", f"{self._session}/files/raw{query(path=path)}") as reply:
            return reply.read_all(max_bytes)

    def read_text(self, path: str, *, max_bytes: int = MAX_BYTES) -> str:
        """Give the text of a file in UTF-8."""
        return self.read(path, max_bytes=max_bytes).decode()

    def list(self, path: str = ".") -> Entries:
        """Give the entries of a folder, sorted by name."""
        listing = self._client.call("GET", f"{self._session}/files/list{query(path=path)}")
        if listing["truncated"]:
            raise SandboxError(f"list {path!r}: more than {len(listing['entries'])} entries: use exec with find")
        return [build(Entry, entry) for entry in listing["entries"]]

    def remove(self, path: str, *, recursive: bool = False) -> None:
        """Remove a file, or with `recursive` a folder."""
        self._client.call("DELETE", f"{self._session}/files{query(path=path, recursive=str(recursive).lower())}")

    def upload(self, local: str | os.PathLike[str], path: str) -> None:
        """Copy a file of this machine to path, with its mode."""
        with open(local, "rb") as file:
            self.write(path, file, mode=os.fstat(file.fileno()).st_mode & 0o777)

    def download(self, path: str, local: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> None:
        """Copy a file to this machine. If that fails, local stays as it was."""
        with whole_file(Path(local)) as file:
            self._get("/files/raw" + query(path=path), file, max_bytes)

    def upload_folder(self, local: str | os.PathLike[str], path: str = ".") -> None:
        """Merge what a folder of this machine holds into path. Links go as links."""
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for child in sorted(Path(local).iterdir()):
                    tar.add(child, child.name)
            archive.seek(0)
            self._put("/archive" + query(path=path), archive)

    def download_folder(self, path: str, local: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> Names:
        """Merge what a folder holds into one of this machine.

        Devices, hard links, and links that are absolute or hold ".." are not made: their names are returned.
        """
        with tempfile.TemporaryFile() as archive:
            self._get("/archive" + query(path=path), archive, max_bytes)
            archive.seek(0)
            return unpack(archive, Path(local), max_bytes)

    def _put(self, route: str, body: bytes | IO[bytes]) -> None:
        with self._client.open("PUT", self._session + route, body) as reply:
            reply.read_all()

    def _get(self, route: str, into: IO[bytes], max_bytes: int) -> None:
        with self._client.open("GET", self._session + route) as reply:
            for chunk in reply.chunks(max_bytes):
                into.write(chunk)
