"""Drives E2B's Python SDK as a tenant, on one host or through routers.

The SDK's variables and $SBX are the tenant's. $OTHER_KEY is another tenant's key, and $ADDRESSES has each router's address.
"""

import functools
import http.client
import itertools
import json
import os
import ssl
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from e2b import (
    AuthenticationException,
    NotFoundException,
    Sandbox,
    SandboxException,
    Template,
    Volume,
)
from e2b_control import Case, eventually, sbx, workspaces

KEY = {"X-API-Key": os.environ["E2B_API_KEY"]}
OTHER: dict[str, Any] = {"api_key": os.environ["OTHER_KEY"]}
ADDRESSES = itertools.cycle(os.environ["ADDRESSES"].split())


def ask(method: str, path: str, headers: dict[str, str], body: str | None = None) -> tuple[int, str]:
    """Each call goes to the next router."""
    to = urlsplit(next(ADDRESSES))
    connection = http.client.HTTPSConnection(to.netloc, context=ssl.create_default_context()) if to.scheme == "https" else http.client.HTTPConnection(to.netloc)
    try:
        connection.request(method, path, body, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def path_of(address: str) -> str:
    return urlsplit(address)._replace(scheme="", netloc="").geturl()


def listed(**options: Any) -> list[str]:
    pages, ids = Sandbox.list(**options), []
    while pages.has_next:
        ids += [b.sandbox_id for b in pages.next_items()]
    return ids


def node_of(box: Sandbox) -> str:
    (node,) = [str(w["node"]) for w in workspaces().values() if box.sandbox_id.endswith(w["id"])]
    return node


class Apart(Case):
    def test_sandboxes(self) -> None:
        box, theirs = self.create(), self.create(**OTHER)
        self.assertEqual((listed(), listed(**OTHER)), ([box.sandbox_id], [theirs.sandbox_id]))
        self.assertFalse(Sandbox.kill(box.sandbox_id, **OTHER))
        with self.assertRaises(NotFoundException):
            Sandbox.connect(box.sandbox_id, **OTHER)
        (name,) = [w["name"] for w in workspaces().values() if box.sandbox_id.endswith(w["id"])]
        box.files.write("note", "ours")
        self.assertEqual(sbx("exec", name, "--", "cat", "note"), "ours")

        # These have no key, and only one of them an ID.
        signed = path_of(box.download_url("note"))
        self.assertEqual(ask("GET", signed, {}), (200, "ours"))
        self.assertEqual(ask("GET", signed.replace("note", "other"), {})[0], 401)
        box.commands.run("python3 -m http.server 8000 2>/dev/null", background=True, timeout=0).disconnect()
        eventually(lambda: ask("GET", "/note", {"Host": box.get_host(8000)}) == (200, "ours"))

        # A stranger learns the same of a tenant that exists and of one that does not.
        for headers in {"E2b-Sandbox-Port": "8000"}, {"X-Access-Token": theirs._envd_access_token or ""}:
            answers = set()
            for guess in box.sandbox_id[:20] + "0" * 32, box.sandbox_id[:8] + "0" * 44:
                status, text = ask("GET", "/health", headers | {"E2b-Sandbox-Id": guess})
                answers.add((status, text.replace(guess, "ID")))
            self.assertEqual(len(answers), 1, answers)
        key, other = KEY["X-API-Key"], OTHER["api_key"]
        answers = {ask("GET", "/v2/sandboxes", {"X-API-Key": guess}) for guess in (key[:44] + other[44:], key[:44] + "0" * 12, key[:44])}
        self.assertEqual([status for status, _ in answers], [401])

    def test_keys(self) -> None:
        revoked = json.loads(sbx("e2b", "env", "--json", "--key", "revoked"))["E2B_API_KEY"]
        self.assertEqual(listed(api_key=revoked), [])
        self.assertEqual(sbx("e2b", "key", "ls", "-q").split(), ["default", "revoked"])
        self.assertEqual(sbx("e2b", "key", "ls", "-q", "--tenant", "bolt").split(), ["default"])
        sbx("e2b", "key", "rm", "revoked")
        eventually(lambda: ask("GET", "/v2/sandboxes", {"X-API-Key": revoked})[0] == 401)
        self.assertEqual(json.loads(sbx("e2b", "env", "--json"))["E2B_API_KEY"], KEY["X-API-Key"])

    def test_secrets(self) -> None:
        status, text = ask("POST", "/secrets", KEY, '{"name": "login", "value": "a long enough value"}')
        self.assertEqual(status, 201, text)
        self.assertEqual(ask("POST", "/secrets", KEY, '{"name": "login", "value": "again"}')[0], 409)
        self.assertEqual([x["name"] for x in json.loads(ask("GET", "/secrets", KEY)[1])], ["login"])
        self.assertEqual(ask("GET", "/secrets/login", {"X-API-Key": OTHER["api_key"]})[0], 404)
        rules: Any = {"rules": {"api.test": [{"transform": {"headers": {"Authorization": "${e2b.secrets.login}"}}}]}, "allow_out": ["api.test"], "deny_out": ["0.0.0.0/0"]}
        with self.assertRaisesRegex(SandboxException, "does not exist"):
            Sandbox.create(network=rules, **OTHER)
        self.create(network=rules)
        self.assertEqual([ask("DELETE", "/secrets/login", KEY)[0] for _ in range(2)], [204, 404])


class OneHost(Case):
    def test_the_operators_settings_and_the_quota(self) -> None:
        box = self.create()
        self.assertEqual(box.get_info().memory_mb, 768)
        self.assertEqual(listed(api_key=os.environ["OPERATORS_KEY"]), [])
        sbx("tenant", "set", "acme", "--max-workspaces", "1")
        self.addCleanup(sbx, "tenant", "set", "acme", "--max-workspaces", "8")
        status, text = ask("POST", "/sandboxes", KEY, "{}")
        self.assertTrue(status == 429 and "quota" in text, (status, text))


class Stored(Case):
    def test_a_build_and_a_volume(self) -> None:
        context = Path(tempfile.mkdtemp(dir="."))
        (context / "page").write_text(str(context))
        logs: list[str] = []
        template = Template(file_context_path=context).from_base_image().copy("page", "/srv/page").run_cmd(f"echo said # {time.time()}")
        built = Template.build(template, "site:v1", on_build_logs=lambda entry: logs.append(entry.message))
        self.assertIn("said", logs)
        Template.assign_tags("site:v1", ["default", "stable"])
        Template.remove_tags("site", "stable")
        self.assertEqual({(t.tag, t.build_id) for t in Template.get_tags("site")}, {("default", built.build_id), ("v1", built.build_id)})
        self.assertEqual([Template.exists("site"), Template.exists("site", **OTHER), Template.exists("base")], [True, False, True])
        for name in "site", built.template_id:
            with self.assertRaisesRegex(SandboxException, "404"):
                Sandbox.create(name, **OTHER)

        volume, theirs = Volume.create("data"), Volume.create("data", **OTHER)
        volume.write_file("/file", "ours")
        self.assertEqual(([v.name for v in Volume.list()], theirs.list("/")), (["data"], []))
        with self.assertRaises(AuthenticationException):
            volume.list("/", token="0" * 60)
        with self.assertRaisesRegex(Exception, "409"):
            Volume.create("data")
        box = self.create("site", volume_mounts={"/data": volume})
        self.assertEqual(box.commands.run("cat /srv/page /data/file").stdout, f"{context}ours")
        box.kill()
        self.assertEqual([Volume.destroy(volume.volume_id) for _ in range(2)] + [Volume.destroy(theirs.volume_id, **OTHER)], [True, False, True])
        self.assertEqual([Sandbox.delete_snapshot(built.template_id), Template.exists("site")], [True, False])


class Nodes(Case):
    """Needs two nodes or more."""

    def spread(self) -> list[Sandbox]:
        """Gives sandboxes, oldest first, of which the last is on another node than the first."""
        boxes = [self.create()]
        while boxes[-1].sandbox_id[:8] == boxes[0].sandbox_id[:8]:
            boxes.append(self.create())
        return boxes

    def test_lists_forks_and_snapshots(self) -> None:
        boxes = self.spread()
        here, there = boxes[0], boxes[-1]
        forks = [fork for fork in here.fork(count=2) if isinstance(fork, Sandbox)]
        for fork in forks:
            self.addCleanup(fork.kill)
        self.assertEqual([fork.sandbox_id[:8] for fork in forks], [here.sandbox_id[:8]] * 2)
        for w in workspaces().values():
            self.assertEqual(json.loads(sbx("info", w["name"], "--json"))["id"], w["id"])
        newest_first = listed(limit=1)
        self.assertEqual(newest_first[2:], [box.sandbox_id for box in reversed(boxes)])
        self.assertEqual([listed(limit=2), listed()], [newest_first] * 2)
        for fork in forks:
            fork.kill()

        # One name, taken on two nodes.
        for box, name in (here, "kept"), (there, "kept"), (here, "kept:old"):
            box.files.write("from", box.sandbox_id)
            box.create_snapshot(name=name)
        unnamed = there.create_snapshot().snapshot_id
        for name, box in ("kept", there), ("kept:old", here), (unnamed, there):
            copy = self.create(name)
            self.assertEqual(copy.files.read("from"), box.sandbox_id)
            copy.kill()
        self.assertEqual(sorted(t.tag for t in Template.get_tags("kept")), ["default", "old"])
        self.assertEqual([Sandbox.delete_snapshot(name) for name in ("kept", "kept", unnamed)], [True, False, True])
        self.assertEqual(Sandbox.list_snapshots().next_items(), [])

    def test_an_idempotency_key(self) -> None:
        ids = {json.loads(ask("POST", "/sandboxes", KEY | {"Idempotency-Key": "once"}, "{}")[1])["sandboxID"] for _ in range(4)}
        self.assertEqual([Sandbox.kill(one) for one in ids], [True])


class Copies(Case):
    """Needs two nodes or more, and a store."""

    def test_templates_go_to_other_nodes(self) -> None:
        Template.build(Template().from_base_image().run_cmd("echo built >note"), "built")
        box = self.create("built", idempotency_key="where-it-was-built")
        box.files.write("note", "taken\n")
        taken = box.create_snapshot().snapshot_id
        home = node_of(box)
        box.kill()
        sbx("node", "drain", home)
        self.addCleanup(sbx, "node", "drain", home, "--undo")
        for name, note in ("built", "built\n"), (taken, "taken\n"):
            eventually(functools.partial(self.lands_off, name, home))
            copy = self.create(name)
            self.assertEqual((copy.files.read("note"), copy.commands.run("id -un").stdout), (note, "user\n"))
            self.assertEqual([copy.kill(), Sandbox.delete_snapshot(name)], [True, True])
        self.assertEqual(sbx("snapshot", "ls", "-q"), "")
        self.assertNotIn("e2b-built", sbx("template", "ls"))

    def lands_off(self, template: str, node: str) -> bool:
        with Sandbox.create(template) as box:
            return node_of(box) != node


class Loss(Nodes):
    """The test takes away the node that this names in a file."""

    def test_a_lost_node(self) -> None:
        boxes = self.spread()
        lost, kept = boxes[-1], boxes[:-1]
        job = lost.commands.run("sleep 1000", background=True, timeout=0)
        Path("node.next").write_text(node_of(lost))
        Path("node.next").rename("node")
        with self.assertRaises(SandboxException):
            job.wait()
        self.assertFalse(lost.is_running())
        for _ in range(2):
            kept.append(self.create())
        eventually(lambda: {ask("GET", f"/sandboxes/{lost.sandbox_id}", KEY)[0] for _ in range(2)} == {404})
        with self.assertRaises(NotFoundException):
            Sandbox.connect(lost.sandbox_id)
        self.assertFalse(lost.kill())
        self.assertEqual(listed(), [box.sandbox_id for box in reversed(kept)])


if __name__ == "__main__":
    unittest.main(warnings="ignore")
