"""A daemon with room for one session, on TLS and on the Unix socket that LLM_SANDBOX_URL names."""

import asyncio
import os
import ssl
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from llm_sandbox import APIError, AsyncClient, AsyncSandbox, Client, Sandbox, TransportError


class Listeners(unittest.TestCase):
    def test_both_listeners_and_a_full_host(self):
        url, trusting = os.environ["TLS_URL"], ssl.create_default_context(cafile=os.environ["TLS_CERT"])
        with Sandbox() as first:
            first.files.write("note", "hello")
            over_tls = Sandbox.attach(first.id, client=Client(url, tls=trusting))
            self.assertEqual(over_tls.files.read_text("note"), "hello")
            with self.assertRaisesRegex(TransportError, "CERTIFICATE_VERIFY_FAILED"):
                Sandbox(client=Client(url))
            self.type_while_reading(over_tls)
            with self.assertRaisesRegex(APIError, "unauthorized"):
                Sandbox.attach(first.id, client=Client(url, "wrong", tls=trusting)).files.write("big", bytes(20 << 20))
            for address in (url, os.environ["LLM_SANDBOX_URL"]):
                asyncio.run(self.call_asynchronously(first.id, address, trusting))
            with self.assertRaisesRegex(TransportError, "CERTIFICATE_VERIFY_FAILED"):
                asyncio.run(AsyncSandbox.attach(first.id, client=AsyncClient(url)).info())

            with self.assertRaisesRegex(APIError, "too_many_sessions"):
                Sandbox(client=Client(retry_for=1))
            # Room is made during the pause that the daemon asks for.
            with mock.patch("time.sleep", side_effect=lambda _: first.close()) as sleep, Sandbox() as second:
                self.assertEqual(second.exec("echo in").stdout, "in\n")
            self.assertGreaterEqual(sleep.call_args.args[0], 5)

    def type_while_reading(self, s):
        with ThreadPoolExecutor() as threads, s.terminal() as terminal:
            screen = threads.submit(b"".join, terminal)
            terminal.send("exec sh -c 'exit $(wc -l)'\n")
            while s.exec("grep -qx wc /proc/*/comm").exit_code and not screen.done():
                pass
            terminal.send(("x" * 999 + "\n") * 200 + "\x04")
            self.assertIn(b"xxx", screen.result(60))
            self.assertEqual(terminal.exit_code, 200)

    async def call_asynchronously(self, session_id, url, tls):
        s, data = AsyncSandbox.attach(session_id, client=AsyncClient(url, tls=tls)), os.urandom(3 << 20)
        await s.files.write("data", data)
        self.assertEqual(await s.files.read("data"), data)
        async with await s.terminal() as terminal:
            await terminal.send("exit 4\n")
            self.assertEqual(await terminal.wait(60), 4)
        with self.assertRaisesRegex(APIError, "unauthorized"):
            await AsyncSandbox.attach(s.id, client=AsyncClient(url, "wrong", tls=tls)).files.write(
                "big", bytes(20 << 20)
            )
