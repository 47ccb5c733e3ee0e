"""What a key owns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ._client import Client, encode, query
from ._errors import APIError, TransportError
from ._replies import Info, info
from ._sandbox import Snapshot, stored


def list_sessions(
    *, labels: Mapping[str, str] | None = None, page_size: int | None = None, client: Client | None = None
) -> Iterator[Info]:
    """Give the key's sessions that have all of `labels`, oldest first. A page is fetched when the loop reaches it.

    If a host of a fleet has not answered, the others' items are followed by an APIError for "peer_unavailable".
    """
    for each in items(client or Client(), "sessions", labels or {}, page_size):
        yield info(each)


def list_snapshots(
    *, labels: Mapping[str, str] | None = None, page_size: int | None = None, client: Client | None = None
) -> Iterator[Snapshot]:
    """Give the key's snapshots, as `list_sessions` does. Each has the labels of its session."""
    client = client or Client()
    for each in items(client, "snapshots", labels or {}, page_size):
        yield stored(each, client)


def items(client: Client, kind: str, labels: Mapping[str, str], page_size: int | None) -> Iterator[dict[str, Any]]:
    """Give the items of every page of a list."""
    for name in labels:
        if "=" in name:  # The daemon would read it as another label.
            raise ValueError(f"label {name!r}: a name cannot hold '='")
    wanted = [f"{name}={value}" for name, value in labels.items()]
    cursor: str | None = None
    used: set[str] = set()
    missed: set[str] = set()
    while True:
        page = client.call("GET", f"/{kind}" + query(label=wanted, limit=page_size, cursor=cursor))
        cursor = page.get("next")
        if cursor in used:
            raise TransportError(f"GET /{kind} gave the same cursor twice: check that a proxy passes the query on")
        missed.update(page.get("unreachable", ()))
        yield from page[kind]
        if not cursor:
            break
        used.add(cursor)
    if missed:
        detail = f"the list is not whole, since host {' and '.join(sorted(missed))} of the fleet did not answer"
        raise APIError(503, encode({"code": "peer_unavailable", "detail": detail}))
