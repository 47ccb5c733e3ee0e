"""The files of a sandbox."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import IO

from ._archive import pack, unpack, whole_file
from ._blocking import blocking, converted
from ._body import MAX_BYTES, Reply
from ._client import AsyncClient, Client, query
from ._errors import SandboxError
from ._replies import Entry, entry
from ._watch import AsyncWatch, Watch

# The method Files.list hides the built-in within its class.
Names = list[str]
Entries = list[Entry]


class AsyncFiles:
    """`AsyncSandbox.files`, which is like Files."""

    def __init__(self, client: AsyncClient, session: str) -> None:
        self._client, self._session = client, session

    async def write(
        self, path: str, content: str | bytes | IO[bytes], *, mode: int | None = None, user: str | None = None
    ) -> None:
        """Replace a file in one step, and make the folders that it needs."""
        body = content.encode() if isinstance(content, str) else content
        await self._put("/files/raw" + query(path=path, mode=octal(mode), user=user), body)

    async def read(self, path: str, *, max_bytes: int = MAX_BYTES, user: str | None = None) -> bytes:
        """Give the bytes of a file."""
        async with await self._client.open("GET", f"{self._session}/files/raw{query(path=path, user=user)}") as reply:
            return await reply.read_all(max_bytes)

    async def read_text(self, path: str, *, max_bytes: int = MAX_BYTES, user: str | None = None) -> str:
        """Give the text of a file in UTF-8."""
        return (await self.read(path, max_bytes=max_bytes, user=user)).decode()

    async def list(self, path: str = ".", *, user: str | None = None) -> Entries:
        """Give the entries of a folder, sorted by name."""
        listing = await self._client.call("GET", f"{self._session}/files/list{query(path=path, user=user)}")
        if listing["truncated"]:
            raise SandboxError(f"list {path!r}: more than {len(listing['entries'])} entries: use exec with find")
        return [entry(each) for each in listing["entries"]]

    async def stat(self, path: str, *, user: str | None = None) -> Entry:
        """Describe a file, a folder or a link."""
        return entry(await self._client.call("GET", f"{self._session}/files/stat{query(path=path, user=user)}"))

    async def mkdir(self, path: str, *, mode: int | None = None, user: str | None = None) -> Entry:
        """Make a folder, and any parent that is missing. It is no error if it is there."""
        request = {"path": path, "mode": octal(mode), "user": user}
        return entry(await self._client.call("POST", f"{self._session}/files/mkdir", request))

    async def move(self, source: str, destination: str, *, user: str | None = None) -> Entry:
        """Give a file, a folder or a link a new path, and make the folders that it needs."""
        request = {"source": source, "destination": destination, "user": user}
        return entry(await self._client.call("POST", f"{self._session}/files/move", request))

    async def watch(
        self, path: str = ".", *, recursive: bool = False, timeout: float = 3600, user: str | None = None
    ) -> AsyncWatch:
        """Follow the changes in a folder for up to `timeout` seconds. None after this returns is missed."""
        route = "/files/watch" + query(path=path, recursive=str(recursive).lower(), user=user)
        return AsyncWatch(await self._client.open("GET", self._session + route), path, timeout)

    async def remove(self, path: str, *, recursive: bool = False, user: str | None = None) -> None:
        """Remove a file, or with `recursive` a folder."""
        route = "/files" + query(path=path, recursive=str(recursive).lower(), user=user)
        await self._client.call("DELETE", self._session + route)

    async def upload(self, local: str | os.PathLike[str], path: str, *, user: str | None = None) -> None:
        """Copy a file of this machine to path, with its mode."""
        with open(local, "rb") as file:
            await self.write(path, file, mode=os.fstat(file.fileno()).st_mode & 0o777, user=user)

    async def download(
        self, path: str, local: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES, user: str | None = None
    ) -> None:
        """Copy a file to this machine. If that fails, local stays as it was."""
        with whole_file(Path(local)) as file:
            await self._get("/files/raw" + query(path=path, user=user), file, max_bytes)

    async def upload_folder(self, local: str | os.PathLike[str], path: str = ".", *, user: str | None = None) -> None:
        """Merge what a folder of this machine holds into path. Links go as links."""
        with tempfile.TemporaryFile() as archive:
            await self._client._driver.on_disk(pack, Path(local), archive)
            archive.seek(0)
            await self._put("/archive" + query(path=path, user=user), archive)

    async def download_folder(
        self, path: str, local: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES, user: str | None = None
    ) -> Names:
        """Merge what a folder holds into one of this machine.

        Devices, hard links, and links that are absolute or hold ".." are not made: their names are returned.
        """
        with tempfile.TemporaryFile() as archive:
            await self._get("/archive" + query(path=path, user=user), archive, max_bytes)
            archive.seek(0)
            return await self._client._driver.on_disk(unpack, archive, Path(local), max_bytes)

    async def _put(self, route: str, body: bytes | IO[bytes]) -> None:
        async with await self._client.open("PUT", self._session + route, body) as reply:
            await reply.read_all()

    async def _get(self, route: str, into: IO[bytes], max_bytes: int) -> None:
        async with await self._client.open("GET", self._session + route) as reply:
            async for chunk in reply.chunks(max_bytes):
                await self._client._driver.on_disk(into.write, chunk)


class Files:
    """`Sandbox.files`. What is read comes whole, or the call raises.

    A relative path starts at /workspace, and ~ is the user's home. `user` names an account of the full profile.
    """

    def __init__(self, client: Client, session: str) -> None:
        self._client, self._session = client, session

    @property
    def _core(self) -> AsyncFiles:
        return AsyncFiles(self._client._core, self._session)

    def _watch(self, core: AsyncWatch) -> Watch:
        return Watch(Reply(core._reply), core._path, core._timeout)

    write = blocking(AsyncFiles.write)
    read = blocking(AsyncFiles.read)
    read_text = blocking(AsyncFiles.read_text)
    list = blocking(AsyncFiles.list)
    stat = blocking(AsyncFiles.stat)
    mkdir = blocking(AsyncFiles.mkdir)
    move = blocking(AsyncFiles.move)
    watch = converted(AsyncFiles.watch, _watch)
    remove = blocking(AsyncFiles.remove)
    upload = blocking(AsyncFiles.upload)
    download = blocking(AsyncFiles.download)
    upload_folder = blocking(AsyncFiles.upload_folder)
    download_folder = blocking(AsyncFiles.download_folder)


def octal(mode: int | None) -> str | None:
    """Give permission bits as the daemon takes them."""
    return None if mode is None else f"{mode:03o}"
