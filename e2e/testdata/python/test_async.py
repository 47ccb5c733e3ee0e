"""The asynchronous form on a real daemon: a job, and what only that form can do."""

import asyncio
import collections
import os
import tempfile
import threading
import time
import unittest
from pathlib import Path

from llm_sandbox import APIError, AsyncClient, AsyncSandbox, CommandError, Sandbox, SandboxError, async_run_once

COUNTER = """
import collections, json, sys

with open(sys.argv[1]) as log:
    counts = collections.Counter(line.split()[-1] for line in log)
with open(sys.argv[1].replace("logs/", "counts/"), "w") as out:
    json.dump(counts, out)
sys.stdout.write(f"counted {sys.argv[1]};")
"""
STATUSES = ["200", "200", "200", "404", "500"]


async def until(condition):
    deadline = time.monotonic() + 60
    while not await condition():
        assert time.monotonic() < deadline, "it never came about"
        await asyncio.sleep(0.02)


class Case(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.here = Path(folder.name)


class Job(Case):
    async def test_logs_are_counted_in_parallel_and_served(self):
        (self.here / "logs").mkdir()
        (self.here / "count.py").write_text(COUNTER)
        for day in range(4):
            (self.here / f"logs/{day}").write_text("".join(f"GET /{n} {STATUSES[n % 5]}\n" for n in range(50_000)))
        said = []

        async def note(text):
            await asyncio.sleep(0)
            said.append(text)

        async with AsyncSandbox(memory_mb=512) as s:
            await s.files.upload_folder(self.here)
            await s.files.mkdir("counts")
            async with await s.files.watch("counts", timeout=60) as changes:
                days = (s.exec(["python3", "count.py", f"logs/{day}"], on_stdout=note) for day in range(4))
                self.assertEqual([each.exit_code for each in await asyncio.gather(*days)], [0] * 4)
                async for change in changes:
                    self.assertEqual((change.type, Path(change.path).parent.name), ("create", "counts"))
                    break
            self.assertEqual(sorted(said), [f"counted logs/{day};" for day in range(4)])

            async with await s.terminal() as terminal:
                await terminal.send("cd counts; python3 -m http.server 8000; exit 3\n")
                screen = b""
                while b"Serving" not in screen:
                    screen += await terminal.__anext__()
                replies = await asyncio.gather(*(s.request(8000, f"/{day}") for day in range(4)))
                await terminal.send("\x03")
                self.assertIn(b'"GET /3 HTTP/1.1" 200', b"".join([piece async for piece in terminal]))
                self.assertEqual(terminal.exit_code, 3)
            total = sum((collections.Counter(reply.json()) for reply in replies), collections.Counter())
            self.assertEqual(total, {"200": 120_000, "404": 40_000, "500": 40_000})

            async with await s.fork() as copy:
                await s.files.remove("counts", recursive=True)
                await copy.files.download_folder("counts", self.here / "counts")
            self.assertEqual((self.here / "counts/3").read_bytes(), replies[3].body)

        once = await async_run_once("print(len(open('log').readlines()))", files={"log": "a\nb\n"})
        self.assertEqual(once.stdout, "2\n")


class Tasks(Case):
    @classmethod
    def setUpClass(cls):
        session = Sandbox(memory_mb=256)
        cls.addClassCleanup(session.close)
        cls.s = AsyncSandbox.attach(session.id)

    async def holds(self, command):
        return (await self.s.exec(command)).exit_code == 0

    async def cancel(self, task):
        task.cancel()
        with self.assertRaises(asyncio.CancelledError):
            await task

    async def test_hundreds_of_calls_wait_at_once_on_one_thread(self):
        threads, files = threading.active_count(), len(os.listdir("/proc/self/fd"))

        async def all_connected():
            return len(os.listdir("/proc/self/fd")) >= files + 200

        command = "until [ -e gate ]; do sleep 0.1; done; echo "
        calls = asyncio.gather(*(self.s.exec(command + str(n)) for n in range(200)))
        await until(all_connected)
        self.assertEqual((calls.done(), threading.active_count()), (False, threads))
        await self.s.files.write("gate", "")
        self.assertEqual([int(each.stdout) for each in await calls], list(range(200)))

    async def test_a_cancelled_call_ends_its_command(self):
        for options in ({}, {"on_stdout": print}):
            call = asyncio.create_task(self.s.exec("echo $$ >pid; exec sleep 500", timeout=300, **options))
            await until(lambda: self.holds("kill -0 $(cat pid)"))
            await self.cancel(call)
            await until(lambda: self.holds("! kill -0 $(cat pid)"))

    async def test_a_call_can_be_cancelled_at_any_step(self):
        files = len(os.listdir("/proc/self/fd"))
        for steps in range(40):
            call = asyncio.create_task(self.s.exec("sleep 500", timeout=300))
            for _ in range(steps):
                await asyncio.sleep(0)
            await self.cancel(call)
        self.assertTrue(await self.holds("true"))
        await asyncio.sleep(0)
        self.assertEqual(len(os.listdir("/proc/self/fd")), files)

    async def test_a_cancelled_wait_leaves_its_process(self):
        cat, heard = await self.s.start("cat"), asyncio.Queue()
        wait = asyncio.create_task(cat.wait(on_stdout=heard.put))
        await cat.write("one")
        self.assertEqual(await asyncio.wait_for(heard.get(), 60), "one")
        await self.cancel(wait)
        await cat.write("two", eof=True)
        self.assertEqual((await cat.wait(60), (await cat.output()).stdout), (0, "onetwo"))

    async def test_a_cancelled_read_loses_nothing(self):
        await self.s.files.mkdir("quiet")
        async with await self.s.files.watch("quiet") as changes, await self.s.terminal() as terminal:
            with self.assertRaises(asyncio.TimeoutError):
                await asyncio.wait_for(changes.__anext__(), 0.05)
            await terminal.send("mkdir quiet/new; seq 5000; exit\n")
            screen = b""
            while terminal.exit_code is None:
                read = asyncio.create_task(terminal.read())
                await asyncio.wait([read], timeout=0.001)
                screen += b"" if read.cancel() else read.result()
            self.assertIn(b"".join(b"%d\r\n" % n for n in range(1, 5001)), screen)
            self.assertEqual((await changes.__anext__()).path, "quiet/new")

    async def test_a_cancelled_download_leaves_no_file(self):
        async def begun():
            return any(path.stat().st_size for path in self.here.iterdir())

        await self.s.exec("truncate -s 400M big")
        download = asyncio.create_task(self.s.files.download("big", self.here / "big"))
        await until(begun)
        await self.cancel(download)
        self.assertEqual(list(self.here.iterdir()), [])
        await self.s.files.remove("big")

    async def test_a_cancelled_task_destroys_its_session(self):
        made = asyncio.Queue()

        async def work():
            async with AsyncSandbox(memory_mb=128) as s:
                await s.exec("echo; sleep 500", on_stdout=lambda _: made.put(s))

        task = asyncio.create_task(work())
        s = await asyncio.wait_for(made.get(), 60)
        await self.cancel(task)
        with self.assertRaisesRegex(APIError, "session_not_found"):
            await s.info()

    async def test_errors(self):
        async def fail(text):
            raise OSError(text)

        with self.assertRaisesRegex(APIError, "unauthorized"):
            await AsyncSandbox(client=AsyncClient(token="wrong"))
        with self.assertRaisesRegex(APIError, "unauthorized"):
            await AsyncSandbox.attach(self.s.id, client=AsyncClient(token="wrong")).files.write("big", bytes(20 << 20))
        with self.assertRaisesRegex(SandboxError, "not made yet"):
            await AsyncSandbox().exec("true")
        with self.assertRaisesRegex(CommandError, "code 3"):
            (await self.s.exec("exit 3")).check()
        with self.assertRaisesRegex(OSError, "mine"):
            await self.s.exec("echo mine; sleep 500", on_stdout=fail)
        with self.assertWarnsRegex(Warning, "timeout_seconds was lowered") as caught:
            await self.s.exec("true", timeout=10**6)
        self.assertEqual(caught.filename, __file__)
