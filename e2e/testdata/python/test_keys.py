"""A key named team, which may have two sessions and no full profile."""

import asyncio
import os
import time
import unittest

from llm_sandbox import (
    APIError,
    Client,
    NotAllowedError,
    QuotaError,
    Sandbox,
    SandboxError,
    SandboxWarning,
    async_list_sessions,
    async_list_snapshots,
    delete_snapshot,
    list_sessions,
    list_snapshots,
    run_once,
)

LABELS = {"job": "a=b&c d+é", "step": "1"}


def gathered(items):
    async def gather():
        return [each async for each in items]

    return asyncio.run(gather())


class Keys(unittest.TestCase):
    def test_lists_names_and_quotas(self):
        self.assertRaises(NotAllowedError, Sandbox, profile="full")
        with Sandbox(labels=LABELS, profile="strict") as first, Sandbox(labels={"step": "1"}) as second:
            self.assertRaises(QuotaError, Sandbox, client=Client(retry_for=0))
            self.assertEqual(first.info().key, "team")
            self.assertEqual([each.session_id for each in list_sessions(page_size=1)], [first.id, second.id])
            self.assertEqual([each.session_id for each in list_sessions(labels=LABELS)], [first.id])
            pages = gathered(async_list_sessions(page_size=1))
            self.assertEqual([each.session_id for each in pages], [first.id, second.id])
            self.assertRaisesRegex(ValueError, "'='", list, list_sessions(labels={"job=a": "b"}))
            first.files.write("note", "kept")
            made = first.snapshot(name="1st.base", timeout=600)
            for each in list_sessions(page_size=1):
                Sandbox.attach(each.session_id).close()
            self.assertEqual(list(list_sessions()), [])

        self.assertAlmostEqual(made.expires_at.timestamp(), time.time() + 600, delta=100)
        (listed,) = list_snapshots(labels=LABELS)
        self.assertEqual((listed, listed.name, listed.session_id, listed.labels), (made, "1st.base", first.id, LABELS))
        self.assertEqual(list(list_snapshots(labels={"step": "2"})), [])
        self.assertEqual([each.id for each in gathered(async_list_snapshots(labels=LABELS))], [made.id])
        self.assertEqual(run_once("print(open('note').read())", snapshot="1st.base").stdout, "kept\n")
        delete_snapshot("1st.base")
        self.assertRaisesRegex(APIError, "snapshot_not_found", Sandbox, snapshot="1st.base")

    def test_the_shared_token_is_told_what_it_lacks(self):
        shared = Client(token=os.environ["SHARED_TOKEN"])
        self.assertRaisesRegex(APIError, "only a key", list, list_sessions(client=shared))
        self.assertRaisesRegex(APIError, "only a key", list, list_snapshots(client=shared))
        with Sandbox(client=shared, profile="strict") as s:
            self.assertIsNone(s.info().key)
            self.assertRaisesRegex(SandboxError, "takes a key", s.snapshot, name="base")
            self.assertRaisesRegex(SandboxWarning, "timeout_seconds", s.snapshot, timeout=600)
