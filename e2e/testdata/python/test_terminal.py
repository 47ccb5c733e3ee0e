"""The terminal, on a real daemon."""

import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from either_form import Sandbox
from llm_sandbox import APIError, SandboxError, TransportError


def shown(terminal, text, then=b""):
    """Read until the screen has had text, and ends with then."""
    screen = b""
    while text not in screen or not screen.endswith(then):
        screen += next(terminal)


class Terminals(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.s = Sandbox(profile="full", memory_mb=256, disk_mb=64)
        cls.addClassCleanup(cls.s.close)

    def test_size_user_and_exit(self):
        with self.s.terminal(100, 30, user="user") as terminal:
            terminal.send("echo $(stty size) $(id -un) é\n")
            # Before each prompt readline reads the size and sets it again, which would undo a resize.
            shown(terminal, "30 100 user é".encode(), then=b"$ ")
            self.assertRaises(ValueError, terminal.resize, 0, 10)
            terminal.resize(132, 43)
            self.assertIsNone(terminal.exit_code)
            terminal.send(b"stty size; seq 20000; exit 5\n")
            screen = b"".join(terminal)
            self.assertIn(b"43 132\r\n" + b"".join(b"%d\r\n" % n for n in range(1, 20001)), screen)
            self.assertEqual((terminal.exit_code, terminal.wait(), terminal.read()), (5, 5, b""))
            self.assertRaises(TransportError, terminal.send, "late")

    def test_it_outlives_a_timeout_and_takes_ctrl_c(self):
        with self.s.terminal() as terminal:
            terminal.send("sh -c 'echo $((6 * 7))s; exec sleep 500'\n")
            shown(terminal, b"42s\r\n")
            self.assertRaises(TimeoutError, terminal.read, 0.05)
            self.assertRaises(TimeoutError, terminal.wait, 0.05)
            terminal.send("\x03")
            shown(terminal, b"# ")
            terminal.send("exit\n")
            self.assertEqual(terminal.wait(60), 130)

    def test_more_keys_than_one_message_holds(self):
        with self.s.terminal() as terminal:
            terminal.send("stty raw -echo; echo $((6 * 7))s; head -c 1200000 >/tmp/keys; exit\n")
            shown(terminal, b"42s")
            terminal.send("0123456789" * 120_000)
            self.assertEqual(terminal.wait(60), 0)
        self.assertEqual(self.s.files.read("/tmp/keys"), b"0123456789" * 120_000)

    def test_closing_ends_a_read_and_the_shells_jobs(self):
        with ThreadPoolExecutor() as threads, self.s.terminal() as terminal:
            terminal.send("sleep 500 & echo $! >/tmp/job; echo $((6 * 7))s\n")
            shown(terminal, b"42s")
            reader = threads.submit(list, terminal)
            self.s.exec("kill -0 $(cat /tmp/job)").check()
            terminal.close()
            reader.result(60)
        self.assertRaisesRegex(SandboxError, "closed before", terminal.wait)
        deadline = time.monotonic() + 60
        while self.s.exec("kill -0 $(cat /tmp/job)").exit_code == 0:
            self.assertLess(time.monotonic(), deadline)

    def test_refusals_and_the_end_of_the_session(self):
        self.assertRaisesRegex(APIError, "unknown_user", self.s.terminal, user="stranger")
        with Sandbox(memory_mb=128) as s, s.terminal() as terminal:
            s.close()
            self.assertRaisesRegex(TransportError, "broke off", terminal.wait, 60)
            self.assertRaisesRegex(APIError, "session_not_found", s.terminal)
