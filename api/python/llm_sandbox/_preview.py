"""URLs at which a browser can open a sandbox's web server."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic

from ._blocking import blocking
from ._client import AnyClient, AsyncClient, Client, segment
from ._replies import build


@dataclass(frozen=True)
class PreviewFields(Generic[AnyClient]):
    """What both forms of a preview hold."""

    id: str
    url: str = field(repr=False)
    port: int
    wake: bool
    _client: AnyClient = field(repr=False, compare=False)
    _session: str = field(repr=False)


@dataclass(frozen=True)
class AsyncPreview(PreviewFields[AsyncClient]):
    """Whoever knows `url` can use the port, until the end of its `async with` block, `delete`, or the session's end."""

    async def __aenter__(self) -> AsyncPreview:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    async def delete(self) -> None:
        """Revoke it."""
        await self._client.call("DELETE", f"{self._session}/previews/{segment(self.id)}")


@dataclass(frozen=True)
class Preview(PreviewFields[Client]):
    """Whoever knows `url` can use the port, until the end of its `with` block, `delete`, or the session's end."""

    @property
    def _core(self) -> AsyncPreview:
        return build(AsyncPreview, vars(self), _client=self._client._core)

    def __enter__(self) -> Preview:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    delete = blocking(AsyncPreview.delete)
