"""URLs at which a browser can open a sandbox's web server."""

from __future__ import annotations

from dataclasses import dataclass, field

from ._client import Client, segment


@dataclass(frozen=True)
class Preview:
    """Whoever knows `url` can use the port, until the end of its `with` block, `delete`, or the session's end."""

    id: str
    url: str = field(repr=False)
    port: int
    wake: bool
    _client: Client = field(repr=False, compare=False)
    _session: str = field(repr=False)

    def __enter__(self) -> Preview:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    def delete(self) -> None:
        """Revoke it."""
        self._client.call("DELETE", f"{self._session}/previews/{segment(self.id)}")
