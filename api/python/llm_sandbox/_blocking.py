"""How the synchronous classes are made from the asynchronous ones.

Each call is written once, as a coroutine that waits only through a Driver. A Client's driver blocks the thread
and never suspends, so its coroutines run to their end in one step, with no event loop.
"""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar, cast

T = TypeVar("T")
U = TypeVar("U")

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec  # noqa: UP035

    P = ParamSpec("P")


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        work.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    except RuntimeError as error:
        if isinstance(error.__cause__, StopIteration):  # A callback raised it, and a coroutine cannot pass it on.
            raise error.__cause__ from None
        raise
    work.close()
    raise RuntimeError("a synchronous call waited for an event loop: use AsyncClient only with the Async classes")


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """Give the synchronous form of a method, for a class whose `_core` is of the method's own class."""

    def same(_self: object, value: T) -> T:
        return value

    return converted(method, same)


def converted(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]], convert: Callable[[Any, T], U]
) -> Callable[Concatenate[Any, P], U]:
    """Like `blocking`, for a method whose result must be converted to its own synchronous form."""
    run = finish

    def call(self: Any, *args: Any, **options: Any) -> U:
        return convert(self, run(method(self._core, *args, **options)))

    # After functools.wraps, unittest.mock takes it for a coroutine. typing.get_type_hints needs the method's globals.
    twin: Any = types.FunctionType(call.__code__, method.__globals__, method.__name__, closure=call.__closure__)
    twin.__doc__, twin.__qualname__ = method.__doc__, method.__qualname__.removeprefix("Async")
    returns = method.__annotations__["return"].replace("Async", "")
    twin.__annotations__ = {**method.__annotations__, "return": returns}
    twin.__signature__ = inspect.signature(method).replace(return_annotation=returns)
    return cast("Callable[Concatenate[Any, P], U]", twin)
