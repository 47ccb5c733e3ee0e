"""Replies that a sound daemon never gives, from a server that only plays them back."""

import base64
import contextlib
import hashlib
import http.server
import io
import os
import tarfile
import tempfile
import threading
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from either_form import Client, Sandbox, list_snapshots, run_once
from llm_sandbox import APIError, QuotaError, SandboxError, TransportError

BUSY = b'HTTP/1.1 503 Busy\r\nRetry-After: 0\r\n\r\n{"code": "overloaded", "detail": "wait"}'
OK = b"HTTP/1.1 200 OK\r\n\r\n"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@contextlib.contextmanager
def playing(*replies, **options):
    """Give a sandbox whose calls get these replies, the last one again and again, and the headers that it sent.

    A reply is bytes, or a function of the request's handler.
    """
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.headers["Route"] = f"{self.command} {self.path}"
            seen.append(self.headers)
            reply = replies[min(len(seen), len(replies)) - 1]
            with contextlib.suppress(ConnectionError):
                reply(self) if callable(reply) else self.wfile.write(reply)

        do_POST = do_PUT = do_HEAD = do_DELETE = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield Sandbox.attach("0" * 16, client=Client(f"http://127.0.0.1:{server.server_port}", **options)), seen
        finally:
            server.shutdown()


def held(reply):
    """Give a reply after which the server is silent until the client hangs up."""
    return lambda handler: (handler.wfile.write(reply), handler.rfile.read())


def websocket(*replies):
    """Give a reply that accepts a WebSocket, and goes on with these."""

    def accept(handler):
        key = handler.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        proof = base64.b64encode(hashlib.sha1(key.encode()).digest())
        handler.wfile.write(b"HTTP/1.1 101 Yes\r\nSec-WebSocket-Accept: %b\r\n\r\n" % proof)
        for reply in replies:
            reply(handler) if callable(reply) else handler.wfile.write(reply)

    return accept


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

    def test_silence_ends_at_the_timeout(self):
        for start in (b"", OK, CHUNKED + b"4\r\nha"):
            with self.subTest(start), playing(held(start), timeout=0.1) as (s, _):
                self.assertRaisesRegex(TransportError, "timed out", s.files.read, "file")

    def test_a_reply_that_is_not_http(self):
        for reply in (
            b"SSH-2.0\r\n",
            b"HTTP/1.1 many\r\n\r\n",
            b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 200,
            b"HTTP/1.1 200 OK\r\nA: " + bytes(1 << 17),
            CHUNKED + b"-1\r\n",
            CHUNKED + b"1\r\nlong\r\n",
        ):
            with self.subTest(reply[:60]), playing(held(reply)) as (s, _):
                self.assertRaisesRegex(TransportError, "^(?!.*timed out)", s.files.read, "file")
        with playing(b"HTTP/1.1 200 OK\r\n") as (s, _):
            self.assertRaisesRegex(TransportError, "cut", s.files.read, "file")

    def test_a_reply_ends_where_it_says(self):
        sized = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"
        for method, reply, body in (
            ("GET", b"HTTP/1.1 100 Continue\r\n\r\n" + sized + b"abc", b"ab"),
            ("GET", CHUNKED + b"1;note\r\na\r\nA\r\n0123456789\r\n0\r\nTrailer: x\r\n\r\n", b"a0123456789"),
            ("GET", b"HTTP/1.1 204 Nothing\r\n\r\n", b""),
            ("HEAD", sized, b""),
            ("HEAD", CHUNKED, b""),
        ):
            with self.subTest(reply), playing(held(reply)) as (s, _):
                self.assertEqual(s.request(80, method=method).body, body)

    def test_a_host_name_and_a_closed_port(self):
        with playing(OK + b"{}") as (s, seen):
            client = Client(s.client.url.replace("127.0.0.1", "localhost") + "/below/")
            self.assertEqual((client.call("GET", "/route"), seen[0]["Route"]), ({}, "GET /below/route"))
        self.assertRaisesRegex(TransportError, "refused", client.call, "GET", "/route")

    def test_a_header_cannot_hold_a_line_break(self):
        with playing(OK) as (s, seen):
            self.assertRaises(ValueError, s.request, 80, headers={"A": "b\r\nC: d"})
        self.assertEqual(seen, [])

    def test_a_file_is_sent_again_from_where_it_stood(self):
        bodies, file = [], io.BytesIO(b"skipped, sent")

        def taking(reply):
            return lambda handler: (bodies.append(handler.rfile.read(14)), handler.wfile.write(reply))

        file.seek(9)
        with playing(taking(BUSY), taking(OK)) as (s, _):
            s.files.write("file", file)
        self.assertEqual(bodies, [b"4\r\nsent\r\n0\r\n\r\n"] * 2)


class TerminalFaults(unittest.TestCase):
    EXIT = b'\x81\x0f{"exit_code":3}'

    def test_fragments_and_pings_after_a_refusal(self):
        pongs = []
        first = b"\x02\x01a" + b"\x89\x01p"
        rest = b"\x8a\x00" + b"\x80\x7e\x01\x00" + bytes(256) + b"\x82\x00" + self.EXIT
        reply = websocket(first, lambda handler: pongs.append(handler.rfile.read(7)), rest)
        with playing(BUSY, reply) as (s, _), s.terminal() as terminal:
            self.assertEqual((list(terminal), terminal.exit_code), ([b"a" + bytes(256)], 3))
        (pong,) = pongs
        self.assertEqual((pong[:2], pong[2] ^ pong[6]), (b"\x8a\x81", ord("p")))

    def test_a_timeout_within_a_frame_loses_nothing(self):
        reply = websocket(b"\x82\x04ha", lambda handler: handler.rfile.read(7), b"lf")
        with playing(reply) as (s, _), s.terminal() as terminal:
            self.assertRaises(TimeoutError, terminal.read, 0.1)
            terminal.send("x")
            self.assertEqual(terminal.read(), b"half")

    def test_no_flood_puts_off_a_timeout(self):
        for frame in (b"\x8a\x00", b"\x82\x00", b"\x00\x00"):

            def flood(handler, frame=frame):
                handler.wfile.write(b"\x02\x00" if frame == b"\x00\x00" else b"")
                while True:
                    handler.wfile.write(frame * 1000)

            with self.subTest(frame), playing(websocket(flood)) as (s, _), s.terminal() as terminal:
                self.assertRaises(TimeoutError, terminal.read, 0.05)
                self.assertRaises(TimeoutError, terminal.wait, 0.05)

    def test_a_break_does_not_pass_for_an_exit(self):
        half = b"\x7f" + (600_000).to_bytes(8, "big") + bytes(600_000)
        for frames, why in (
            (b"", "cut"),
            (b"\x82\x04ha", "cut"),
            (b"\x88\x06\x03\xe9gone", "1001 'gone'"),
            (b"\x82\x7f" + b"\x7f" * 8, "too large"),
            (b"\x02" + half + b"\x80" + half, "too large"),
            (b"\x89\x7e\x01\x00", "too large"),
            (b"\xc2\x00", "no frame"),
            (b"\x80\x00", "out of place"),
            (b"\x81\x02{}", "no exit code"),
        ):
            with self.subTest(why), playing(websocket(frames)) as (s, _), s.terminal() as terminal:
                self.assertRaisesRegex(TransportError, why, terminal.read)
                self.assertRaisesRegex(TransportError, why, terminal.wait)
                self.assertIsNone(terminal.exit_code)

    def test_a_false_handshake(self):
        for reply in (OK, b"HTTP/1.1 101 Yes\r\nSec-WebSocket-Accept: guess\r\n\r\n"):
            with self.subTest(reply), playing(held(reply)) as (s, _):
                self.assertRaisesRegex(TransportError, "passes Upgrade", s.terminal)

    def test_senders_that_wait_together_keep_their_frames_whole(self):
        frames, size = [], 1 << 18

        def take(handler):
            for _ in range(64):
                head, mask, data = (handler.rfile.read(count) for count in (10, 4, size))
                frames.append((head[:2], data[0] ^ mask[0], data == data[:4] * (size // 4)))

        with playing(websocket(take, self.EXIT)) as (s, _), s.terminal() as terminal, ThreadPoolExecutor(4) as threads:
            list(threads.map(terminal.send, [bytes([n]) * size * 16 for n in range(4)]))
            self.assertEqual(terminal.wait(60), 3)
        self.assertEqual(sorted(frames), [(b"\x82\xff", n // 16, True) for n in range(64)])

    def test_keys_that_nobody_takes_end_the_terminal(self):
        over = threading.Event()
        with playing(websocket(lambda _: over.wait(60)), timeout=0.3) as (s, _), s.terminal() as terminal:
            self.assertRaisesRegex(TransportError, "timed out", terminal.send, bytes(32 << 20))
            self.assertRaisesRegex(TransportError, "closed", terminal.read)
            over.set()
