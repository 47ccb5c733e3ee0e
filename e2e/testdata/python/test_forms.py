"""The two forms match, and the synchronous one behaves as plain Python does."""

import asyncio
import inspect
import pickle
import sys
import typing
import unittest
from unittest import mock

import llm_sandbox
from llm_sandbox import Client, Process, Sandbox, _body

ASYNC_NAMES = {"__enter__": "__aenter__", "__exit__": "__aexit__", "__iter__": "__aiter__", "__next__": "__anext__"}
# These send nothing.
NOT_AWAITED = {"attach", "process", "__aiter__"}


def pairs():
    """Give each class and function that makes calls, with its asynchronous form."""
    yield _body.Reply, _body.AsyncReply
    for name in llm_sandbox.__all__:
        value = getattr(llm_sandbox, name)
        if not name.lower().startswith("async") and value.__module__.split(".")[1] not in ("_errors", "_replies"):
            yield value, getattr(llm_sandbox, ("Async" if inspect.isclass(value) else "async_") + name)


def members(kind):
    return {name for name in dir(kind) if not name.startswith("_") or name in (*ASYNC_NAMES, *ASYNC_NAMES.values())}


def signature(function):
    return str(inspect.signature(function)).replace("Async", "")


class Forms(unittest.TestCase):
    def same(self, plain, twin):
        self.assertEqual(signature(plain), signature(twin))
        self.assertFalse(inspect.iscoroutinefunction(plain))
        self.assertNotIn("Async", str(inspect.signature(plain)))
        suspends = inspect.iscoroutinefunction(twin) or inspect.isasyncgenfunction(twin)
        self.assertEqual(suspends, twin.__name__ not in NOT_AWAITED)

    def test_they_have_the_same_methods_and_signatures(self):
        twins = {twin.__name__ for _, twin in pairs()} - {"AsyncReply"}
        self.assertEqual(twins, {name for name in llm_sandbox.__all__ if name.lower().startswith("async")})
        for plain, twin in pairs():
            with self.subTest(plain.__name__):
                if inspect.isfunction(plain):
                    self.same(plain, twin)
                    continue
                self.assertEqual({ASYNC_NAMES.get(name, name) for name in members(plain)}, members(twin))
                if plain.__name__ not in ("Reply", "Terminal"):  # Only a call makes these.
                    self.assertEqual(signature(plain), signature(twin))
                for name in members(plain):
                    if callable(getattr(plain, name)):
                        with self.subTest(name):
                            self.same(getattr(plain, name), getattr(twin, ASYNC_NAMES.get(name, name)))

    def test_tools_see_plain_methods(self):
        self.assertEqual((Sandbox.start.__qualname__, Sandbox.start.__doc__[:7]), ("Sandbox.start", "Start a"))
        double = mock.create_autospec(Sandbox, instance=True)
        double.exec.return_value = "mocked"
        self.assertEqual(double.exec("true"), "mocked")
        self.assertRaises(TypeError, double.exec, "true", unknown=1)
        if sys.version_info >= (3, 10):
            self.assertIs(typing.get_type_hints(Sandbox.start)["return"], Process)

    def test_the_synchronous_form_in_use(self):
        opened = []

        class Tracing(Client):
            def open(self, method, target, *args, **options):
                opened.append(method)
                return super().open(method, target, *args, **options)

        async def in_a_running_loop():
            # What the callback returns is not awaited.
            return s.exec("echo hi", on_stdout=lambda _: asyncio.get_running_loop().create_future()).stdout

        with Sandbox(memory_mb=128, client=Tracing()) as s:
            self.assertEqual(asyncio.run(in_a_running_loop()), "hi\n")
            self.assertRaises(StopIteration, s.exec, "echo", on_stdout=lambda _: next(iter([])))
            self.assertEqual(pickle.loads(pickle.dumps(Sandbox.attach(s.id).exec))("echo hi").stdout, "hi\n")
        self.assertEqual(opened, ["POST", "POST", "POST", "DELETE"])
