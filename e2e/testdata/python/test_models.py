"""The calls that the first release lacks, on a real daemon."""

import datetime
import os
import tempfile
import threading
import time
import unittest
import urllib.error
import urllib.request
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from llm_sandbox import APIError, Context, FileEvent, Sandbox, SandboxWarning, run_once


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.05)


class Case(unittest.TestCase):
    def refused(self, code, call, *args, **options):
        with self.assertRaises(APIError) as caught:
            call(*args, **options)
        self.assertEqual(caught.exception.code, code, caught.exception)


class Full(Case):
    @classmethod
    def setUpClass(cls):
        cls.s = Sandbox(profile="full", memory_mb=256, disk_mb=64)
        cls.addClassCleanup(cls.s.close)

    def test_commands_act_as_a_user(self):
        s = self.s
        self.assertEqual(s.exec("id -un").stdout, "root\n")
        self.assertEqual(s.exec("id -un; pwd", user="user", workdir="~").stdout, "user\n/home/user\n")
        self.assertEqual(s.run("import getpass; print(getpass.getuser())", user="user").stdout, "user\n")
        process = s.start(["id", "-un"], user="user")
        self.assertEqual((process.wait(60), process.output().stdout), (0, "user\n"))
        self.refused("unknown_user", s.exec, "true", user="stranger")
        once = run_once(
            "import os; print(os.stat('f').st_uid == os.getuid() > 0)", files={"f": ""}, profile="full", user="user"
        )
        self.assertEqual(once.stdout, "True\n")

    def test_every_file_call_acts_as_a_user(self):
        files = self.s.files
        with tempfile.TemporaryDirectory() as folder:
            here = Path(folder)
            (here / "local").write_text("mine")
            files.write("~/own/written", "mine", user="user")
            files.upload(here / "local", "~/own/uploaded", user="user")
            files.upload_folder(here, "~/own", user="user")
            files.mkdir("~/own/made", user="user")
            owners = {entry.name: entry.owner for entry in files.list("/home/user/own")}
            self.assertEqual(owners, dict.fromkeys(["local", "made", "uploaded", "written"], "user"))

            files.mkdir("/shut", mode=0o700)
            files.write("/shut/file", "root's")
            for call, *args in [
                (files.write, "/shut/file", ""),
                (files.upload, here / "local", "/shut/file"),
                (files.upload_folder, here, "/shut"),
                (files.read, "/shut/file"),
                (files.read_text, "/shut/file"),
                (files.download, "/shut/file", here / "got"),
                (files.download_folder, "/shut", here),
                (files.list, "/shut"),
                (files.stat, "/shut/file"),
                (files.mkdir, "/shut/new"),
                (files.move, "/shut/file", "/tmp/taken"),
                (files.watch, "/shut"),
                (files.remove, "/shut/file"),
            ]:
                with self.subTest(call.__name__):
                    self.refused("permission_denied", call, *args, user="user")

    def test_entries(self):
        files = self.s.files
        made = files.mkdir("e/f", mode=0o750)
        self.assertEqual((made.name, made.is_dir, made.mode, made.link_target), ("f", True, 0o750, None))
        self.s.exec("cd e; echo hi >file; chmod 4755 file; touch -d @86400.25 file; ln -s file link").check()
        link = files.stat("e/link")
        self.assertEqual((link.size, link.mode, link.owner, link.link_target), (3, 0o4755, "root", "file"))
        self.assertEqual(link.modified, datetime.datetime(1970, 1, 2, 0, 0, 0, 250000, datetime.timezone.utc))
        self.assertEqual(files.list("e")[2], link)
        self.assertEqual(files.move("e/file", "e/f/g/moved").path, "e/f/g/moved")
        self.assertEqual(files.read("e/f/g/moved"), b"hi\n")
        files.mkdir("other")
        self.refused("path_exists", files.move, "other", "e")

    def test_a_watch_ends_with_its_folder(self):
        self.s.files.mkdir("w/deep")
        with self.s.files.watch("w", recursive=True, timeout=60) as changes:
            self.s.exec("mkdir w/deep/new").check()
            self.assertEqual(next(changes), FileEvent("create", "w/deep/new", is_dir=True))
            self.s.files.remove("w", recursive=True)
            self.assertEqual([(change.type, change.path) for change in changes][-1], ("remove", "w"))

    def test_a_watch_ends_at_its_timeout_or_when_closed(self):
        self.s.files.mkdir("quiet")
        with self.s.files.watch("quiet", timeout=0.1) as changes:
            self.assertRaises(TimeoutError, next, changes)
        seen = threading.Event()
        with ThreadPoolExecutor() as threads, self.s.files.watch("quiet", timeout=100) as changes:
            reader = threads.submit(lambda: [seen.set() for _ in changes])
            self.s.files.mkdir("quiet/new")
            self.assertTrue(seen.wait(60))
        self.assertEqual(len(reader.result()), 1)

    def test_contexts(self):
        s = self.s
        s.exec("cd /tmp; kept=1", context="sh", user="user").check()
        s.run("kept = 2", context="py").check()
        self.assertEqual(s.contexts(), [Context("py", "python", False, "root"), Context("sh", "shell", False, "user")])
        self.refused("context_conflict", s.run, "1", context="sh")
        self.refused("context_not_found", s.interrupt, "absent")

        with ThreadPoolExecutor() as threads:
            cell = threads.submit(s.run, "import time; open('/tmp/py', 'w').close(); time.sleep(500)", context="py")
            command = threads.submit(s.exec, "sh -c 'touch sh; exec sleep 500'", context="sh", user="user")
            until(lambda: s.exec("ls /tmp/py /tmp/sh").exit_code == 0)
            self.assertEqual([context.running for context in s.contexts()], [True, True])
            self.assertEqual([s.interrupt(name).name for name in ("py", "sh")], ["py", "sh"])
        self.assertEqual((cell.result().error.name, command.result().exit_code), ("KeyboardInterrupt", 130))
        self.assertEqual(s.run("kept", context="py").results[0].text, "2")
        self.assertEqual(s.exec("echo $kept $PWD", context="sh", user="user").stdout, "1 /tmp\n")
        self.assertTrue(s.exec("exit", context="sh", user="user").context_reset)

    def test_previews(self):
        def visit(url):
            request = urllib.request.Request(os.environ["LLM_SANDBOX_URL"], headers={"Host": urlsplit(url).netloc})
            try:
                with urllib.request.urlopen(request, timeout=60) as reply:
                    return reply.read()
            except urllib.error.HTTPError as error:
                with error:
                    return error.code

        self.s.files.write("site/index.html", "hello")
        server = self.s.start("python3 -u -m http.server 8000", workdir="site")
        until(lambda: "Serving" in server.output().stdout)
        with self.s.preview(8000, wake=True) as preview:
            self.assertEqual((preview.port, preview.wake, self.s.previews()), (8000, True, [preview]))
            self.assertEqual(visit(preview.url), b"hello")
        self.assertEqual((visit(preview.url), self.s.previews()), (404, []))


class Default(Case):
    def test_shells_and_no_users(self):
        with Sandbox(shell="/bin/bash") as s:
            which = "echo ${BASH_VERSION:+bash}"
            self.assertEqual((s.exec(which).stdout, s.exec(which, shell="/bin/dash").stdout), ("bash\n", "\n"))
            process = s.start(which, shell="/bin/dash")
            self.assertEqual((process.wait(60), process.output().stdout), (0, "\n"))
            self.refused("not_supported", s.exec, "true", user="user")

    def test_growing(self):
        with Sandbox(memory_mb=128, cpus=0.5) as s:
            grown = s.grow(memory_mb=512, cpus=1)
            self.assertEqual((grown.memory_mb, grown.cpus), (512, 1))
            self.assertEqual(s.run("print(len(b'x' * (300 << 20)) >> 20)").stdout, "300\n")
            self.refused("invalid_request", s.grow, memory_mb=256)

    def test_hibernation_at_the_timeout(self):
        with Sandbox(on_timeout="hibernate") as s:
            s.files.write("note", "kept")
            self.assertEqual(s.renew(1).on_timeout, "hibernate")
            until(lambda: s.info().state == "hibernated")
            self.assertEqual(s.files.read_text("note"), "kept")

    def test_warnings_point_at_the_caller(self):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with Sandbox(memory_mb=1, timeout=10**6) as s:
                s.exec("true", timeout=10**6, on_stdout=print)
            run_once("", memroy_mb=100)
        self.assertEqual({(each.category, each.filename) for each in caught}, {(SandboxWarning, __file__)})
        self.assertEqual([each.lineno - caught[0].lineno for each in caught], [0, 0, 1, 2])
        self.assertEqual(
            [str(each.message) for each in caught],
            [
                "memory_mb was raised to 64",
                "timeout_seconds was lowered to 3600 (SANDBOX_MAX_SESSION_SECONDS)",
                "timeout_seconds was lowered to 50 (SANDBOX_MAX_EXEC_SECONDS)",
                "memroy_mb was ignored",
            ],
        )

    def test_a_warning_that_is_an_error_leaves_no_session(self):
        # The test that runs this file looks for sessions afterwards.
        with warnings.catch_warnings():
            warnings.simplefilter("error", SandboxWarning)
            self.assertRaises(SandboxWarning, Sandbox, memory_mb=1)
