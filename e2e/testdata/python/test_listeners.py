"""A daemon with room for one session, on TLS and on the Unix socket that LLM_SANDBOX_URL names."""

import os
import ssl
import unittest
from unittest import mock

from llm_sandbox import APIError, Client, Sandbox, TransportError


class Listeners(unittest.TestCase):
    def test_both_listeners_and_a_full_host(self):
        url, trusting = os.environ["TLS_URL"], ssl.create_default_context(cafile=os.environ["TLS_CERT"])
        with Sandbox() as first:
            first.files.write("note", "hello")
            over_tls = Sandbox.attach(first.id, client=Client(url, tls=trusting))
            self.assertEqual(over_tls.files.read_text("note"), "hello")
            with self.assertRaisesRegex(TransportError, "CERTIFICATE_VERIFY_FAILED"):
                Sandbox(client=Client(url))

            with self.assertRaisesRegex(APIError, "too_many_sessions"):
                Sandbox(client=Client(retry_for=1))
            # Room is made during the pause that the daemon asks for.
            with mock.patch("time.sleep", side_effect=lambda _: first.close()) as sleep, Sandbox() as second:
                self.assertEqual(second.exec("echo in").stdout, "in\n")
            self.assertGreaterEqual(sleep.call_args.args[0], 5)
