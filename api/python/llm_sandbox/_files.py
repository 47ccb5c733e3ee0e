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
from ._replies import Entry, entry
from ._watch import Watch

# The method Files.list hides the built-in within its class.
Names = list[str]
Entries = list[Entry]


class Files:
    """`Sandbox.files`. What is read comes whole, or the call raises.

    A relative path starts at /workspace, and ~ is the user's home. `user` names an account of the full profile.
    """

    def __init__(self, client: Client, session: str) -> None:
        self._client, self._session = client, session

    def write(
        self, path: str, content: str | bytes | IO[bytes], *, mode: int | None = None, user: str | None = None
    ) -> None:
        """Replace a file in one step, and make the folders that it needs."""
        body = content.encode() if isinstance(content, str) else content
        self._put("/files/raw" + query(path=path, mode=octal(mode), user=user), body)

    def read(self, path: str, *, max_bytes: int = MAX_BYTES, user: str | None = None) -> bytes:
        """Give the bytes of a file."""
        with self._client.open("GET", f"{self._session}/files/raw{query(path=path, user=user)}") as reply:
            return reply.read_all(max_bytes)

    def read_text(self, path: str, *, max_bytes: int = MAX_BYTES, user: str | None = None) -> str:
        """Give the text of a file in UTF-8."""
        return self.read(path, max_bytes=max_bytes, user=user).decode()

    def list(self, path: str = ".", *, user: str | None = None) -> Entries:
        """Give the entries of a folder, sorted by name."""
        listing = self._client.call("GET", f"{self._session}/files/list{query(path=path, user=user)}")
        if listing["truncated"]:
            raise SandboxError(f"list {path!r}: more than {len(listing['entries'])} entries: use exec with find")
        return [entry(each) for each in listing["entries"]]

    def stat(self, path: str, *, user: str | None = None) -> Entry:
        """Describe a file, a folder or a link."""
        return entry(self._client.call("GET", f"{self._session}/files/stat{query(path=path, user=user)}"))

    def mkdir(self, path: str, *, mode: int | None = None, user: str | None = None) -> Entry:
        """Make a folder, and any parent that is missing. It is no error if it is there."""
        request = {"path": path, "mode": octal(mode), "user": user}
        return entry(self._client.call("POST", f"{self._session}/files/mkdir", request))

    def move(self, source: str, destination: str, *, user: str | None = None) -> Entry:
        """Give a file, a folder or a link a new path, and make the folders that it needs."""
        request = {"source": source, "destination": destination, "user": user}
        return entry(self._client.call("POST", f"{self._session}/files/move", request))

    def watch(
        self, path: str = ".", *, recursive: bool = False, timeout: float = 3600, user: str | None = None
    ) -> Watch:
        """Follow the changes in a folder for up to `timeout` seconds. None after this returns is missed."""
        route = "/files/watch" + query(path=path, recursive=str(recursive).lower(), user=user)
        return Watch(self._client.open("GET", self._session + route), path, timeout)

    def remove(self, path: str, *, recursive: bool = False, user: str | None = None) -> None:
        """Remove a file, or with `recursive` a folder."""
        route = "/files" + query(path=path, recursive=str(recursive).lower(), user=user)
        self._client.call("DELETE", self._session + route)

    def upload(self, local: str | os.PathLike[str], path: str, *, user: str | None = None) -> None:
        """Copy a file of this machine to path, with its mode."""
        with open(local, "rb") as file:
            self.write(path, file, mode=os.fstat(file.fileno()).st_mode & 0o777, user=user)

    def download(
        self, path: str, local: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES, user: str | None = None
    ) -> None:
        """Copy a file to this machine. If that fails, local stays as it was."""
        with whole_file(Path(local)) as file:
            self._get("/files/raw" + query(path=path, user=user), file, max_bytes)

    def upload_folder(self, local: str | os.PathLike[str], path: str = ".", *, user: str | None = None) -> None:
        """Merge what a folder of this machine holds into path. Links go as links."""
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for child in sorted(Path(local).iterdir()):
                    tar.add(child, child.name)
            archive.seek(0)
            self._put("/archive" + query(path=path, user=user), archive)

    def download_folder(
        self, path: str, local: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES, user: str | None = None
    ) -> Names:
        """Merge what a folder holds into one of this machine.

        Devices, hard links, and links that are absolute or hold ".." are not made: their names are returned.
        """
        with tempfile.TemporaryFile() as archive:
            self._get("/archive" + query(path=path, user=user), archive, max_bytes)
            archive.seek(0)
            return unpack(archive, Path(local), max_bytes)

    def _put(self, route: str, body: bytes | IO[bytes]) -> None:
        with self._client.open("PUT", self._session + route, body) as reply:
            reply.read_all()

    def _get(self, route: str, into: IO[bytes], max_bytes: int) -> None:
        with self._client.open("GET", self._session + route) as reply:
            for chunk in reply.chunks(max_bytes):
                into.write(chunk)


def octal(mode: int | None) -> str | None:
    """Give permission bits as the daemon takes them."""
    return None if mode is None else f"{mode:03o}"
