"""A data job and a small web project, as a user of the client would do them."""

import hashlib
import tempfile
import unittest
from pathlib import Path

from llm_sandbox import Sandbox

ROWS = 500_000
PROJECT = {
    "shop/__init__.py": "def total(prices):\n    return sum(prices)\n",
    "tests/test_shop.py": "from shop import total\n\ndef test_total():\n    assert total([3, 4]) == 7\n",
    "serve.py": """
import http.server, json, shop

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        prices = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"path": self.path, "total": shop.total(prices)}).encode())

server = http.server.HTTPServer(("127.0.0.1", 8000), Handler)
print("listening", flush=True)
server.serve_forever()
""",
}


class Listening(Exception):
    pass


class Job(unittest.TestCase):
    def test_job(self):
        with tempfile.TemporaryDirectory() as here, Sandbox(memory_mb=1024) as s:
            self.analyse(s, Path(here))
            self.develop(s, Path(here, "project"))
            self.debug(s)

    def analyse(self, s, here):
        sales = here / "sales.csv"
        rows = (f"{n:09},region-{n % 4},item-{n % 997:04},{n % 100}\n" for n in range(ROWS))
        sales.write_text("order,region,item,price\n" + "".join(rows))
        self.assertGreater(sales.stat().st_size, 15_000_000)
        s.files.upload(sales, "sales.csv")

        loaded = s.run("import pandas\nsales = pandas.read_csv('sales.csv')\nlen(sales)", context="job").check()
        self.assertEqual(loaded.results[0].text, str(ROWS))
        table = s.run("totals = sales.groupby('region')[['price']].sum()\ntotals", context="job").check()
        self.assertIn(f"<td>{sum(n % 100 for n in range(3, ROWS, 4))}</td>", table.results[0].html)
        plot = s.run("totals.plot.bar()\nsales[sales.price >= 65].to_csv('dear.csv', index=False)", context="job")
        self.assertEqual(plot.check().results[0].png[:4], b"\x89PNG")

        s.files.download("dear.csv", here / "dear.csv")
        dear = (here / "dear.csv").read_bytes()
        self.assertGreater(len(dear), 5_000_000)
        self.assertEqual(dear.count(b"\n") - 1, ROWS * 35 // 100)
        self.assertEqual(hashlib.sha256(dear).hexdigest(), s.exec("sha256sum dear.csv").stdout.split()[0])

    def develop(self, s, project):
        for name, text in PROJECT.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text)
        s.files.upload_folder(project, "project")
        self.assertIn("1 passed", s.exec("python3 -m pytest -q", workdir="project").check().stdout)

        def announce(text):
            raise Listening(text)

        server = s.start(["python3", "serve.py"], workdir="project")
        with self.assertRaisesRegex(Listening, "listening"):
            server.wait(60, on_stdout=announce)
        reply = s.request(8000, "/total?for=a b", method="POST", body=b"[3, 4, 5]")
        self.assertEqual((reply.status, reply.json()), (200, {"path": "/total?for=a%20b", "total": 12}))
        self.assertEqual(s.request(8000).status, 501)
        server.signal()
        self.assertEqual(server.wait(60), 143)

    def debug(self, s):
        with s.terminal() as terminal:
            terminal.send("cd project; python3 -c 'import pdb, shop; pdb.runcall(shop.total, [20, 22])'; exit\n")
            screen = b""
            while b"(Pdb)" not in screen:
                screen += next(terminal)
            terminal.send("p 'sum', sum(prices)\ncontinue\n")
            self.assertIn(b"('sum', 42)", b"".join(terminal))
            self.assertEqual(terminal.exit_code, 0)
