"""The client under its synchronous names. With CLIENT_FORM=async they stand for the asynchronous form, on a loop."""

import asyncio
import atexit
import inspect
import os
import threading
from collections.abc import AsyncIterable

import llm_sandbox


class OnLoop:
    """Calls an asynchronous object on the loop, and waits for each result."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        return wrap(getattr(self.target, name))

    def __call__(self, *args, **options):
        async def call():
            value = self.target(*args, **{name: getattr(each, "target", each) for name, each in options.items()})
            return await value if inspect.isawaitable(value) else value

        return wrap(asyncio.run_coroutine_threadsafe(call(), loop).result())

    def __enter__(self):
        return self.__aenter__()

    def __exit__(self, *failure):
        return self.__aexit__(*failure)

    def __iter__(self):
        assert isinstance(self.target, AsyncIterable)
        return self

    def __next__(self):
        try:
            return self.__anext__()
        except StopAsyncIteration:
            raise StopIteration from None


def wrap(value):
    ours = callable(value) or inspect.isasyncgen(value) or type(value).__name__.startswith("Async")
    return OnLoop(value) if ours else value


def stop():
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


if os.environ["CLIENT_FORM"] == "async":
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    atexit.register(stop)
    Client, Sandbox = OnLoop(llm_sandbox.AsyncClient), OnLoop(llm_sandbox.AsyncSandbox)
    list_snapshots, run_once = OnLoop(llm_sandbox.async_list_snapshots), OnLoop(llm_sandbox.async_run_once)
else:
    Client, Sandbox = llm_sandbox.Client, llm_sandbox.Sandbox
    list_snapshots, run_once = llm_sandbox.list_snapshots, llm_sandbox.run_once
