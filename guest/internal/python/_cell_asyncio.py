"""The context's event loop. It runs while a cell awaits and between cells, so other cells can use asyncio.run."""

import contextlib
import contextvars
import functools
import threading
import warnings
from types import CodeType
from typing import Any

import _cell_imports
from _cell_code import CO_COROUTINE

_loop: Any = None


def adapt(asyncio: Any) -> None:
    """Let a cell that awaits nothing start a task, as it can in a notebook."""
    create = asyncio.create_task

    @functools.wraps(create)
    def create_task(coro: Any, **options: Any) -> Any:
        if asyncio._get_running_loop() or threading.current_thread() is not threading.main_thread():
            return create(coro, **options)
        return own_loop().create_task(coro, **options)

    asyncio.create_task = create_task
    if threading.current_thread() is threading.main_thread():
        own_loop()  # Or get_event_loop would warn that there is none.


def current_loop() -> Any:
    """Give the loop that get_event_loop would, or None, as after asyncio.run."""
    with contextlib.suppress(RuntimeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _cell_imports.load("asyncio").get_event_loop()


def own_loop() -> Any:
    """Give the context's loop, and make it the current one. At first that is any that a cell has been using."""
    global _loop
    asyncio = _cell_imports.load("asyncio")
    _loop = _loop or current_loop()
    if _loop is None or _loop.is_closed() or (_loop.is_running() and _loop is not asyncio._get_running_loop()):
        _loop = asyncio.new_event_loop()
    asyncio.set_event_loop(_loop)
    return _loop


def evaluate(codes: list[CodeType], variables: dict[str, Any]) -> Any:
    """Run the parts of a cell as one task, and give the value of the last."""
    value, failure, context = None, None, contextvars.Context()

    async def cell() -> None:
        nonlocal value, failure, context
        try:
            for code in codes:
                value = await eval(code, variables) if code.co_flags & CO_COROUTINE else eval(code, variables)
        except BaseException as error:  # Raised outside the loop, its traceback has none of asyncio's frames.
            failure = error
        context = contextvars.copy_context()

    loop = own_loop()
    task = loop.create_task(cell())
    try:
        loop.run_until_complete(task)
    except BaseException as stop:  # An interrupt, or another task's exit. It is shown where the cell was waiting.
        task.cancel()
        with contextlib.suppress(BaseException):
            loop.run_until_complete(task)
        failure = stop.with_traceback(getattr(failure, "__traceback__", None))
    for variable, setting in context.items():  # Such as decimal's precision.
        variable.set(setting)
    if failure is not None:
        raise failure
    return value


def run_until_readable(fd: int) -> None:
    """Let the tasks that cells have left go on until the next cell comes."""
    if _loop is None or _loop.is_closed() or current_loop() is None:
        own_loop()  # Then get_event_loop and ensure_future lead to it too.
    if not _loop.is_running():
        _loop.add_reader(fd, _loop.stop)
        try:
            _loop.run_forever()
        finally:
            _loop.remove_reader(fd)
