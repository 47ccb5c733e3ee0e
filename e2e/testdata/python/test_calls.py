"""Each call of the client, on a real daemon."""

import datetime
import io
import os
import tempfile
import unittest
from pathlib import Path

from llm_sandbox import APIError, Client, CommandError, Sandbox, SandboxError, TransportError, run_once


class Calls(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.s = Sandbox(env={"WHO": "session"}, labels={"team": "a"}, memory_mb=256)
        cls.addClassCleanup(cls.s.close)

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.here = Path(folder.name)

    def refusal(self, call, *args, **options):
        with self.assertRaises(APIError) as caught:
            call(*args, **options)
        return caught.exception

    def test_a_folder_download_names_what_it_cannot_read(self):
        self.s.files.write("/tmp/shut/secret", "", mode=0)
        self.assertIn("/tmp/shut/secret", self.refusal(self.s.files.download_folder, "/tmp/shut", self.here).detail)

    def test_session(self):
        info = Sandbox.attach(self.s.id).info()
        self.assertEqual((info.state, info.memory_mb, info.labels), ("running", 256, {"team": "a"}))
        self.assertGreater(self.s.renew(3000).expires_at - info.expires_at, datetime.timedelta(seconds=2000))

    def test_refusals(self):
        self.assertEqual(self.refusal(Sandbox, client=Client(token="wrong")).code, "unauthorized")
        self.assertEqual(self.refusal(self.s.files.read, "absent").code, "path_not_found")
        self.assertEqual(self.refusal(self.s.request, 9).code, "port_not_listening")
        self.assertIn("body.timeout_seconds", str(self.refusal(self.s.exec, "true", timeout=0)))
        self.assertIn("network", str(self.refusal(self.s.allow_hosts, [])))
        stranger = Sandbox.attach(self.s.id, client=Client(token="wrong"))
        self.assertEqual(self.refusal(stranger.files.write, "big", bytes(20 << 20)).code, "unauthorized")

    def test_commands(self):
        self.assertEqual(self.s.exec("echo $WHO $N; wc -c", env={"N": "1"}, stdin=b"\xff\0").stdout, "session 1\n2\n")
        self.assertEqual(self.s.exec(["echo", "$WHO"]).stdout, "$WHO\n")
        long = self.s.exec("seq 100000", max_output_bytes=1000)
        self.assertTrue(long.truncated and long.stdout.endswith("100000\n"), long)
        with self.assertRaisesRegex(CommandError, "code 3.*oops"):
            self.s.exec("echo oops >&2; exit 3").check()

    def test_output_comes_while_the_command_runs(self):
        errors = []
        result = self.s.exec(
            "echo ready; until [ -e go ]; do sleep 0.01; done; echo done >&2",
            on_stdout=lambda _: self.s.files.write("go", ""),
            on_stderr=errors.append,
        )
        self.assertEqual((result.exit_code, result.stdout, errors), (0, "ready\n", ["done\n"]))

    def test_contexts(self):
        self.s.run("x = 6", context="c").check()
        self.assertEqual(self.s.run("x * 7", context="c", on_stdout=print).results[0].text, "42")
        self.s.forget("c")
        self.assertEqual(self.s.run("x", context="c").error.name, "NameError")

    def test_processes(self):
        cat = self.s.start("cat")
        self.assertIsNone(cat.poll())
        with self.assertRaises(TimeoutError):
            cat.wait(0.05)
        cat.write("héllo", eof=True)
        pieces = []
        self.assertEqual(self.s.process(cat.id).wait(60, on_stdout=pieces.append), 0)
        self.assertEqual(("".join(pieces), cat.output().stdout, cat.poll()), ("héllo", "héllo", 0))
        self.assertIn(cat.id, [process.id for process in self.s.processes()])

    def test_files(self):
        files, data = self.s.files, os.urandom(3 << 20)
        files.write("f/a &b?", io.BytesIO(data), mode=0o700)
        self.assertEqual(files.read("f/a &b?"), data)
        self.assertEqual(self.s.exec("stat -c %a f/*").stdout, "700\n")
        self.assertEqual([(entry.name, entry.size) for entry in files.list("f")], [("a &b?", len(data))])
        with self.assertRaisesRegex(SandboxError, "max_bytes"):
            files.read("f/a &b?", max_bytes=1000)
        files.remove("f", recursive=True)
        self.assertEqual(self.refusal(files.list, "f").code, "path_not_found")

    def test_folders(self):
        self.s.exec("mkdir -p d/e; cd d; echo hi >e/run; chmod 4777 e/run; ln -s e/run in; ln -s /etc out").check()
        self.assertEqual([Path(name).name for name in self.s.files.download_folder("d", self.here)], ["out"])
        self.assertEqual(sorted(os.listdir(self.here)), ["e", "in"])
        self.assertEqual((self.here / "in").read_text(), "hi\n")
        self.assertEqual((self.here / "in").stat().st_mode & 0o7122, 0o100)

    def test_a_download_is_cut_when_its_session_ends(self):
        with Sandbox() as s:
            s.exec("truncate -s 200M big").check()
            with s.client.open("GET", f"/sessions/{s.id}/files/raw?path=big") as reply:
                s.close()
                with self.assertRaisesRegex(TransportError, "cut"):
                    reply.read_all()

    def test_run_once(self):
        result = run_once(
            "open('out', 'wb').write(open('in', 'rb').read() * 2)", files={"in": b"\xff"}, outputs=["out"]
        )
        self.assertEqual(result.check().files, {"out": b"\xff\xff"})
        with self.assertRaisesRegex(SandboxError, "too many"):
            run_once("open('out', 'wb').write(bytes(2 << 20))", outputs=["out"])

    def test_fork_and_hibernate(self):
        with Sandbox() as s:
            s.run("x = [1]", context="c").check()
            with s.fork() as copy:
                self.assertEqual(copy.run("x.append(2); x", context="c").results[0].text, "[1, 2]")
            self.assertEqual(s.hibernate().state, "hibernated")
            self.assertEqual(s.run("x", context="c").results[0].text, "[1]")
