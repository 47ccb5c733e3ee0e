"""A coder's job in the full profile, as the account `user`. A browser visits between its two halves."""

import contextlib
import os
import time
import unittest
from pathlib import Path

from llm_sandbox import Sandbox

PROJECT = Path(__file__).parent.parent / "shop"


class Coder(unittest.TestCase):
    def sh(self, command, exit_code=0):
        result = self.s.exec(command, context="terminal", user="user", timeout=80)
        self.assertEqual((result.exit_code, result.context_reset), (exit_code, False), result)
        return result.stdout + result.stderr

    def test_before_the_visit(self):
        with contextlib.ExitStack() as on_failure:
            self.s = on_failure.enter_context(Sandbox(profile="full", network=True, allow_hosts=["index.example:8080"]))
            self.check_out()
            self.install()
            self.fix()
            print(self.s.id, self.serve())
            on_failure.pop_all()

    def check_out(self):
        self.s.files.upload_folder(PROJECT, "~/shop", user="user")
        self.sh("cd ~/shop && git init -q && git add . && git commit -qm 'Open the shop'")
        self.sh("export PYTHONDONTWRITEBYTECODE=1; check() { python3 -m pytest -q -p no:cacheprovider; }")
        self.assertEqual(self.sh("whoami; pwd"), "user\n/home/user/shop\n")
        self.assertRegex(self.sh("check", 1), r"(?s)FileNotFoundError.*/var/lib/pricelist.*2 failed")

    def install(self):
        self.sh("sudo rm -f /etc/apt/sources.list.d/*")
        self.sh(f"echo '{os.environ['APT_SOURCE']}' | sudo tee /etc/apt/sources.list && sudo apt-get update -eany")
        self.assertIn("are you root?", self.sh("apt-get install -y pricelist", 100))
        self.assertRegex(self.sh("sudo apt-get install -y pricelist"), "(?s)Setting up pricelist-tools.*up pricelist ")
        self.assertEqual(self.sh("dpkg --audit; dpkg-query -Wf '${Status}' pricelist"), "install ok installed")
        self.assertEqual(self.s.files.stat("/var/lib/pricelist/prices.json").owner, "pricelist")
        self.assertIn("Permission denied", self.sh("touch /var/lib/pricelist/mine", 1))

    def fix(self):
        self.assertRegex(self.sh("check", 1), r"(?s)assert 3 == 6.*1 failed, 1 passed")
        source = self.s.files.read_text("~/shop/shop.py", user="user")
        self.s.files.write("~/shop/shop.py", source.replace("set(items)", "items"), user="user")
        self.assertIn("2 passed", self.sh("check"))
        self.assertEqual(self.sh("git diff --numstat"), "1\t1\tshop.py\n")
        self.sh("git commit -qam 'Charge for each item'")
        self.assertEqual(self.sh("git log --format=%s; git status --short"), "Charge for each item\nOpen the shop\n")
        self.assertEqual(self.sh("find . ! -user user"), "")

    def serve(self):
        server = self.s.start("python3 serve.py", workdir="~/shop", user="user")
        deadline = time.monotonic() + 60
        while "listening" not in (output := server.output()).stdout:
            self.assertTrue(server.poll() is None and time.monotonic() < deadline, output)
            time.sleep(0.05)
        self.assertIn("<title>Shop</title>", self.sh("curl -fsS localhost:8000"))
        return self.s.preview(8000).url

    def test_after_the_visit(self):
        s = Sandbox.attach(os.environ["SESSION"])
        (server,), (preview,) = s.processes(), s.previews()
        self.assertRegex(server.output().stderr, r'(?s)"GET /till.js HTTP/1.1" 200.*"GET /till HTTP/1.1" 101')
        preview.delete()
        server.signal()
        self.assertEqual(server.wait(60), 143)
