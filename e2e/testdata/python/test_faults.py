"""Replies that a sound daemon never gives, from a server that only plays them back."""

import contextlib
import http.server
import io
import os
import tarfile
import tempfile
import threading
import unittest
import warnings
from pathlib import Path

from llm_sandbox import APIError, Client, QuotaError, Sandbox, SandboxError, TransportError, list_snapshots, run_once

BUSY = b'HTTP/1.1 503 Busy\r\nRetry-After: 0\r\n\r\n{"code": "overloaded", "detail": "wait"}'
OK = b"HTTP/1.1 200 OK\r\n\r\n"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@contextlib.contextmanager
def playing(*replies, **options):
    """Give a sandbox whose calls get these replies, the last one again and again, and the headers that it sent."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.headers["Route"] = f"{self.command} {self.path}"
            seen.append(self.headers)
            self.wfile.write(replies[min(len(seen), len(replies)) - 1])

        do_POST = do_DELETE = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield Sandbox.attach("0" * 16, client=Client(f"http://127.0.0.1:{server.server_port}", **options)), seen
        finally:
            server.shutdown()


def tar(*entries):
    """Give an archive of empty files, and of links where an entry has an arrow."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as writer:
        for entry in entries:
            name, _, target = entry.partition(" -> ")
            info = tarfile.TarInfo(name)
            info.type, info.linkname = tarfile.SYMTYPE if target else tarfile.REGTYPE, target
            writer.addfile(info)
    return archive.getvalue()


class Faults(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.here = Path(folder.name)

    def test_a_cut_download_leaves_the_old_file(self):
        (self.here / "file").write_text("old")
        for cut in (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf", CHUNKED + b"4\r\nhalf\r\n"):
            with self.subTest(cut), playing(cut) as (s, _):
                self.assertRaises(TransportError, s.files.read, "file")
                self.assertRaises(TransportError, s.files.download, "file", self.here / "file")
                self.assertRaises(TransportError, s.files.download_folder, ".", self.here)
                self.assertEqual({path.name: path.read_text() for path in self.here.iterdir()}, {"file": "old"})

    def test_a_stream_without_its_result(self):
        with playing(OK + b'{"stream": "stdout", "data": ""}\n') as (s, _):
            self.assertRaises(TransportError, s.exec, "true", on_stdout=print)
        with playing(OK + b'{"error": {"code": "session_ended", "detail": "over"}}\n') as (s, _):
            self.assertRaisesRegex(APIError, "session_ended", s.exec, "true", on_stdout=print)

    def test_a_create_is_repeated_with_the_same_key(self):
        with playing(BUSY, OK + b'{"session_id": "abc"}') as (s, seen):
            self.assertEqual(Sandbox(client=s.client).id, "abc")
        first, second = (headers["Idempotency-Key"] for headers in seen)
        self.assertEqual((first, len(first)), (second, 32))

    def test_retries_end(self):
        with playing(BUSY, retry_for=0.3) as (s, seen):
            self.assertRaisesRegex(APIError, "overloaded", s.info)
        self.assertLessEqual(len(seen), 4)

    def test_a_quota_is_waited_for_but_not_for_a_snapshot(self):
        full = BUSY.replace(b"503", b"429").replace(b"overloaded", b"quota_exceeded")
        with playing(full, OK + b'{"session_id": "abc"}') as (s, _):
            self.assertEqual(Sandbox(client=s.client).id, "abc")
        with playing(BUSY, full) as (s, seen):
            self.assertRaises(QuotaError, s.snapshot)
        self.assertEqual(len(seen), 2)

    def test_a_list_ends_if_its_cursor_comes_again(self):
        for cursors in (b"aa", b"aba"):
            pages = [OK + b'{"snapshots": [], "next": "%c"}' % cursor for cursor in cursors]
            with self.subTest(cursors), playing(*pages) as (s, seen):
                self.assertRaisesRegex(TransportError, "cursor twice", list, list_snapshots(client=s.client))
                self.assertEqual(len(seen), len(cursors))

    def test_a_snapshot_that_lacks_its_name_is_deleted(self):
        unnamed = OK + b'{"snapshot_id": "abc", "size_bytes": 1, "expires_at": "2030-01-01T00:00:00Z"}'
        with playing(unnamed, OK + b"{}") as (s, seen):
            self.assertRaisesRegex(SandboxError, "takes a key", s.snapshot, name="base")
        self.assertEqual(seen[1]["Route"], "DELETE /snapshots/abc")
        with playing(unnamed, b"") as (s, _):
            self.assertRaisesRegex(SandboxError, "takes a key.*abc is left", s.snapshot, name="base")

    def test_only_an_id_routes_a_run(self):
        with playing(BUSY, retry_for=0) as (s, seen):
            for snapshot in ("1st", "1" * 33, None):
                self.assertRaises(APIError, run_once, "", snapshot=snapshot, client=s.client)
        self.assertEqual([each["Route"] for each in seen], ["POST /run", "POST /run?near=" + "1" * 33, "POST /run"])

    def test_a_wait_rejoins_only_within_bounds(self):
        gone = b'HTTP/1.1 404 Gone\r\n\r\n{"code": "session_ended", "detail": "over"}'
        with playing(OK, gone) as (s, seen):
            self.assertRaisesRegex(APIError, "session_ended", s.process("p").wait)
            self.assertEqual(len(seen), 2)
        with playing(OK, b"", retry_for=0.3) as (s, _):
            self.assertRaises(TransportError, s.process("p").wait)
        with playing(OK, retry_for=0) as (s, seen):
            self.assertRaises(TransportError, s.process("p").wait)
            self.assertEqual(len(seen), 1)
        with playing(OK) as (s, _):
            self.assertRaises(TimeoutError, s.process("p").wait, 0.3)
        with playing(b"") as (s, _):  # Nothing says that it still runs.
            self.assertRaises(TransportError, s.process("p").wait, 0.3)
        with playing(OK, retry_for=0.3) as (s, _):
            self.assertRaises(TransportError, s.process("p").wait)

    def test_a_sandbox_server_cannot_ask_for_a_retry(self):
        with playing(BUSY.replace(b"Retry", b"Content-Security-Policy: sandbox\r\nRetry")) as (s, seen):
            self.assertEqual((s.request(80).status, len(seen)), (503, 1))

    def test_warnings_are_parted_and_never_a_sandbox_servers(self):
        warned = b"HTTP/1.1 200 OK\r\nSandbox-Warning: a, b\r\nSandbox-Warning: c\r\n\r\n"
        forged = warned.replace(b"OK", b"OK\r\nContent-Security-Policy: sandbox")
        with playing(warned, forged) as (s, _), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            s.files.read("file")
            s.request(80)
        self.assertEqual([str(each.message) for each in caught], ["a", "b", "c"])

    def test_a_cut_watch_does_not_pass_for_ended(self):
        with playing(OK + b'{"type": "remove", "path": "w/a"}\n') as (s, _), s.files.watch("w") as changes:
            self.assertEqual(next(changes).path, "w/a")
            self.assertRaises(TransportError, next, changes)

    def test_an_archive_stays_in_its_folder(self):
        inside, outside = self.here / "inside", self.here / "outside"
        inside.mkdir()
        outside.mkdir()
        (inside / "mine").symlink_to(outside)
        for entries in (["../outside/x"], [f"{outside}/x"], ["mine/x"], ["a -> mine", "a/x"], ["."]):
            with self.subTest(entries), playing(OK + tar(*entries)) as (s, _):
                self.assertRaises(SandboxError, s.files.download_folder, ".", inside)
        with playing(OK + tar("up -> ../outside", "up/x", "b -> mine/x", "b")) as (s, _):
            self.assertEqual(s.files.download_folder(".", inside), ["up"])
        self.assertEqual((os.listdir(outside), sorted(os.listdir(self.here))), ([], ["inside", "outside"]))

    def test_bad_settings(self):
        for url in ("localhost:8900", "unix:", "ftp://host", "http://user@host"):
            self.assertRaisesRegex(ValueError, "unix:PATH", Client, url)
        self.assertRaisesRegex(ValueError, "control", Client, token="a\nb")
        self.assertRaisesRegex(TransportError, "absent", Sandbox, client=Client(f"unix:{self.here}/absent"))
