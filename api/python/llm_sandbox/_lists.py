"""What a key owns."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from ._blocking import finish
from ._client import AsyncClient, Client, encode, query
from ._errors import APIError, TransportError
from ._replies import Info, info
from ._sandbox import AsyncSnapshot, Snapshot, stored


def list_sessions(
    *, labels: Mapping[str, str] | None = None, page_size: int | None = None, client: Client | None = None
) -> Iterator[Info]:
    """Give the key's sessions that have all of `labels`, oldest first. A page is fetched when the loop reaches it.

    If a host of a fleet has not answered, the others' items are followed by an APIError for "peer_unavailable".
    """
    for each in Listing((client or Client())._core, "sessions", labels or {}, page_size):
        yield info(each)


def list_snapshots(
    *, labels: Mapping[str, str] | None = None, page_size: int | None = None, client: Client | None = None
) -> Iterator[Snapshot]:
    """Give the key's snapshots, as `list_sessions` does. Each has the labels of its session."""
    client = client or Client()
    for each in Listing(client._core, "snapshots", labels or {}, page_size):
        yield stored(Snapshot, each, client)


async def async_list_sessions(
    *, labels: Mapping[str, str] | None = None, page_size: int | None = None, client: AsyncClient | None = None
) -> AsyncIterator[Info]:
    """Like `list_sessions`."""
    async for each in Listing(client or AsyncClient(), "sessions", labels or {}, page_size):
        yield info(each)


async def async_list_snapshots(
    *, labels: Mapping[str, str] | None = None, page_size: int | None = None, client: AsyncClient | None = None
) -> AsyncIterator[AsyncSnapshot]:
    """Like `list_snapshots`."""
    client = client or AsyncClient()
    async for each in Listing(client, "snapshots", labels or {}, page_size):
        yield stored(AsyncSnapshot, each, client)


class Listing:
    """The items of every page of a list."""

    def __init__(self, client: AsyncClient, kind: str, labels: Mapping[str, str], page_size: int | None) -> None:
        for name in labels:
            if "=" in name:  # The daemon would read it as another label.
                raise ValueError(f"label {name!r}: a name cannot hold '='")
        self._client, self._kind, self._page_size = client, kind, page_size
        self._wanted = [f"{name}={value}" for name, value in labels.items()]
        self._cursor: str | None = None
        self._used: set[str | None] = set()
        self._missed: set[str] = set()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while (items := finish(self._page())) is not None:
            yield from items

    async def __aiter__(self) -> AsyncIterator[dict[str, Any]]:
        while (items := await self._page()) is not None:
            for each in items:
                yield each

    async def _page(self) -> list[dict[str, Any]] | None:
        """Give the items of the next page, or None after the last."""
        if self._used and not self._cursor:
            if self._missed:
                hosts = " and ".join(sorted(self._missed))
                detail = f"the list is not whole, since host {hosts} of the fleet did not answer"
                raise APIError(503, encode({"code": "peer_unavailable", "detail": detail}))
            return None
        route = f"/{self._kind}"
        page = await self._client.call(
            "GET", route + query(label=self._wanted, limit=self._page_size, cursor=self._cursor)
        )
        self._used.add(self._cursor)
        self._cursor = page.get("next")
        if self._cursor and self._cursor in self._used:
            raise TransportError(f"GET {route} gave the same cursor twice: check that a proxy passes the query on")
        self._missed.update(page.get("unreachable", ()))
        return list(page[self._kind])
