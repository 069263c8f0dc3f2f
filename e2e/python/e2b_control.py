"""Drives the control calls of E2B's Python SDK. The variables of `sbx e2b env` are set, and $SBX is the program."""

import asyncio
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import e2b
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    BuildException,
    NotFoundException,
    Sandbox,
    SandboxException,
    SandboxQuery,
    SandboxState,
    Template,
    Volume,
    wait_for_url,
)

API = urlsplit(os.environ["E2B_API_URL"])
KEY = {"X-API-Key": os.environ["E2B_API_KEY"]}

SERVER = """
import http.server, pathlib
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(101 if self.headers['Upgrade'] else 200)
        if self.headers['Upgrade']:
            self.send_header('Connection', 'Upgrade'); self.send_header('Upgrade', 'websocket'); self.end_headers()
            return self.wfile.write(self.rfile.readline().upper())
        self.end_headers()
        self.wfile.write(f"{self.headers['Host']} {self.headers['E2b-Traffic-Access-Token']}\\n".encode())
        if self.path == '/stream':
            self.rfile.read()
            pathlib.Path('/tmp/left').touch()
http.server.ThreadingHTTPServer(('127.0.0.1', 8000), Handler).serve_forever()
"""


def sbx(*args: str) -> str:
    return subprocess.run([os.environ["SBX"], *args], check=True, stdout=subprocess.PIPE, text=True).stdout


def workspaces() -> dict[str, Any]:
    return {w["id"]: w for w in json.loads(sbx("ls", "--json"))}


def eventually(happened: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not happened():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def send(method: str, path: str, headers: dict[str, str], body: str | None = None) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection(API.netloc, timeout=120)
    connection.request(method, path, body, headers)
    return connection


def ask(method: str, path: str, headers: dict[str, str], body: str | None = None) -> tuple[int, str]:
    with send(method, path, headers, body).getresponse() as reply:
        return reply.status, reply.read().decode()


def serve(box: Sandbox) -> dict[str, str]:
    box.files.write("server.py", SERVER)
    box.commands.run("python3 server.py 2>/dev/null", background=True, timeout=0).disconnect()
    host = {"Host": box.get_host(8000)}
    eventually(lambda: ask("GET", "/", host | {"E2b-Traffic-Access-Token": box.traffic_access_token or ""})[0] == 200)
    return host


class Case(unittest.TestCase):
    def create(self, *args: Any, **options: Any) -> Sandbox:
        box = Sandbox.create(*args, **{"timeout": 900, **options})
        self.addCleanup(box.kill)
        return box


class Lifecycle(Case):
    """Runs with the oldest SDK too."""

    def test_a_life(self) -> None:
        metadata = {"job": "one", "a key": "100% & more+\nlines", "sbx.mcp": "default"}
        box = self.create(metadata=metadata, envs={"WHO": "me"})
        self.assertEqual(box.commands.run("echo $WHO $(id -un) $PWD").stdout, "me user /home/user\n")
        self.assertNotIn("The Owner", box.commands.run("git config --list").stdout)  # whom the test has made the daemon's user
        self.assertEqual(workspaces()[box.sandbox_id]["labels"], {"job": "one", "sbx.e2b": "base"})
        self.assertEqual([b.metadata for b in Sandbox.list(SandboxQuery(metadata=metadata)).next_items()], [metadata])
        self.assertEqual(Sandbox.list(SandboxQuery(metadata={"job": "two"})).next_items(), [])
        (metric,) = box.get_metrics()
        self.assertTrue(0 < metric.mem_used < metric.mem_total and 0 < metric.disk_total, metric)

        end = box.get_info().end_at
        Sandbox.connect(box.sandbox_id, timeout=10)
        self.assertEqual(box.get_info().end_at, end)
        job = box.commands.run("sleep 1000", background=True)
        job.disconnect()
        box.pause()
        self.assertEqual((box.is_running(), box.get_info().state), (False, SandboxState.PAUSED))
        self.assertIsNone(workspaces()[box.sandbox_id]["expires_at"])
        Sandbox.connect(box.sandbox_id).commands.run(f"kill -0 {job.pid}")

        box.files.write("note", "kept")
        snapshot = box.create_snapshot()
        copy = self.create(snapshot.snapshot_id)
        self.assertEqual(copy.files.read("note"), "kept")
        self.assertEqual([s.snapshot_id for s in Sandbox.list_snapshots(sandbox_id=box.sandbox_id).next_items()], [snapshot.snapshot_id])
        self.assertEqual([Sandbox.delete_snapshot(snapshot.snapshot_id) for _ in range(2)], [True, False])
        pages = Sandbox.list(limit=1)
        self.assertEqual([pages.next_items()[0].sandbox_id for _ in range(2)], [copy.sandbox_id, box.sandbox_id])
        self.assertFalse(pages.has_next)

        self.assertEqual([copy.kill(), copy.kill(), copy.is_running()], [True, False, False])
        box.set_timeout(0)
        eventually(lambda: not workspaces())
        self.assertEqual(sbx("snapshot", "ls", "-q"), "")
        with self.assertRaises(NotFoundException):
            box.get_info()

    def test_async(self) -> None:
        async def one(n: int) -> str:
            async with await AsyncSandbox.create(envs={"N": str(n)}) as box:
                await box.pause()
                await box.connect()
                return str((await box.commands.run("echo $N")).stdout)

        async def both() -> list[str]:
            return list(await asyncio.gather(one(1), one(2)))

        self.assertEqual(asyncio.run(both()), ["1\n", "2\n"])


class Reach(Case):
    def test_ports_and_auto_resume(self) -> None:
        box = self.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
        host = serve(box)
        self.assertEqual(ask("GET", "/sandboxes", host), (200, f"{host['Host']} None\n"))
        status, text = ask("GET", "/", {"Host": box.get_host(8001)})
        self.assertTrue(status == 502 and "port is not open" in text, text)
        self.assertEqual(ask("POST", "/execute", {"Host": box.get_host(49999)})[0], 401)

        stream = send("GET", "/stream", host).getresponse()
        self.assertIn(b"None", stream.readline())
        stream.close()
        eventually(lambda: box.files.exists("/tmp/left"))

        trust = ssl.create_default_context(cafile=Path(os.environ["SBX_HOME"], "e2b", "cert.pem"))
        plain = socket.create_connection((API.hostname, API.port or 0))
        with trust.wrap_socket(plain, server_hostname=host["Host"].split(":")[0]) as secure, secure.makefile("rwb", 0) as line:
            line.write(f"GET / HTTP/1.1\r\nHost: {host['Host']}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n".encode())
            self.assertIn(b"101", line.readline())
            while line.readline().strip():
                pass
            line.write(b"both ways\n")
            self.assertEqual(line.readline(), b"BOTH WAYS\n")

        box.set_timeout(1)
        eventually(lambda: workspaces()[box.sandbox_id]["state"] == "paused")
        self.assertEqual(ask("GET", "/", host)[0], 200)
        self.assertEqual(box.get_info().state, SandboxState.RUNNING)

    def test_forks_tokens_and_other_workspaces(self) -> None:
        box = self.create(network={"allow_public_traffic": False, "mask_request_host": "app:${PORT}"})
        serve(box)
        (fork,) = box.fork(timeout=700)
        assert isinstance(fork, Sandbox)
        self.addCleanup(fork.kill)
        self.assertLess(fork.get_info().end_at, box.get_info().end_at)
        for token, answer in (fork.traffic_access_token, 200), (box.traffic_access_token, 403), ("", 403):
            status, text = ask("GET", "/", {"Host": fork.get_host(8000), "E2b-Traffic-Access-Token": token or ""})
            self.assertEqual((status, text == "app:8000 None\n"), (answer, answer == 200))
        for token, answer in (fork._envd_access_token, 204), (box._envd_access_token, 401), (fork.traffic_access_token, 401):
            self.assertEqual(ask("GET", "/health", KEY | {"E2b-Sandbox-Id": fork.sandbox_id, "X-Access-Token": token or ""})[0], answer)

        fork.files.write("note", "the fork's")
        address = fork.download_url("note").removeprefix(API.geturl())
        self.assertEqual(ask("GET", address, {}), (200, "the fork's"))
        self.assertEqual(ask("GET", address.replace("note", "other"), {})[0], 401)
        status, text = ask("GET", fork.download_url("note", use_signature_expiration=-10).removeprefix(API.geturl()), {})
        self.assertTrue(status == 401 and "expired" in text, text)

        sbx("rename", workspaces()[fork.sandbox_id]["name"], "renamed")
        self.assertEqual(fork.files.read("note"), "the fork's")
        self.assertIn("created", sbx("audit", "renamed"))
        sbx("fork", "renamed", "private", "--paused")
        self.addCleanup(sbx, "rm", "--force", "private")
        kept = json.loads(sbx("info", "private", "--json"))
        self.assertEqual((kept["expires_at"], kept["on_expire"]), (None, "pause"))
        self.assertEqual({b.sandbox_id for b in Sandbox.list().next_items()}, {box.sandbox_id, fork.sandbox_id})
        for name in "private", *(set(workspaces()) - {box.sandbox_id, fork.sandbox_id}):
            self.assertFalse(Sandbox.kill(name))

    def test_pauses_without_memory(self) -> None:
        box = self.create(lifecycle={"on_timeout": "pause", "paused_retention": 7200})
        box.commands.run("touch kept /dev/shm/lost")
        self.assertEqual([box.pause(mode="filesystem"), box.pause()], [True, False])
        self.assertEqual(workspaces()[box.sandbox_id]["on_expire"], "discard")
        box.set_paused_retention(None)
        self.assertIsNone(workspaces()[box.sandbox_id]["expires_at"])
        box.connect().commands.run("test -e kept && test ! -e /dev/shm/lost")
        self.assertEqual(workspaces()[box.sandbox_id]["on_expire"], "pause")


class Faults(Case):
    def test_refusals(self) -> None:
        with self.assertRaises(AuthenticationException):
            Sandbox.create(api_key="e2b_" + "0" * 40)
        brief = json.loads(sbx("e2b", "env", "--json", "--key", "brief", "--expires", "1s"))["E2B_API_KEY"]
        eventually(lambda: ask("GET", "/v2/sandboxes", {"X-API-Key": brief})[0] == 401)
        revoked = json.loads(sbx("e2b", "env", "--json", "--key", "revoked"))["E2B_API_KEY"]
        Sandbox.list(api_key=revoked).next_items()
        sbx("e2b", "key", "rm", "revoked")
        with self.assertRaises(AuthenticationException):
            Sandbox.list(api_key=revoked).next_items()

        cases: list[tuple[str, dict[str, Any]]] = [
            ("413: the request is larger", {"envs": {"BIG": "x" * (5 << 20)}}),
            ('404: the template "nothing"', {"template": "nothing"}),
            ("400: a timeout cannot", {"timeout": -1}),
            ("400: a workspace cannot have 999 CPUs", {"cpu_count": 999}),
            ("does not support workload identity", {"iam": {"tokens": {"a": {"audience": "b", "token_type": "JWT-SVID"}}}}),
            ("does not support an egress proxy", {"network": {"egress_proxy": {"address": "proxy.test:1080"}}}),
            ('404: the volume "nothing"', {"volume_mounts": {"/data": "nothing"}}),
        ]
        for words, options in cases:
            with self.assertRaisesRegex(SandboxException, words):
                Sandbox.create(**options)
        self.assertIn('does not support the field \\"gpu\\"', ask("POST", "/sandboxes", KEY, '{"gpu": 1}')[1])
        self.assertEqual(ask("GET", "/teams", KEY)[0], 501)
        self.assertEqual(workspaces(), {})

    def test_a_create_that_is_cut_short(self) -> None:
        fault = Path(os.environ["SBX_FAULTS"], "launched")
        reached = fault.with_suffix(".reached")
        fault.write_text("wait")
        leaving = send("POST", "/sandboxes", KEY, '{"templateID": "base", "timeout": 900}')
        eventually(reached.exists)
        leaving.close()
        fault.unlink()
        eventually(lambda: not workspaces())

        fault.write_text("kill")
        with self.assertRaises(OSError):
            ask("POST", "/sandboxes", KEY, '{"templateID": "base", "timeout": 900}')
        self.assertEqual(workspaces(), {})

    def test_restarts(self) -> None:
        before = sbx("e2b", "env")
        box = self.create(idempotency_key="once")
        job = box.commands.run("echo begun; sleep 1000", background=True, timeout=0)
        os.kill(json.loads(sbx("daemon", "status", "--json"))["pid"], signal.SIGKILL)
        with self.assertRaises(SandboxException):
            job.wait()
        sbx("ls")
        self.assertEqual([p.pid for p in box.commands.list()], [job.pid])
        self.assertEqual(Sandbox.create(timeout=900, idempotency_key="once").sandbox_id, box.sandbox_id)

        sbx("e2b", "stop")
        sbx("daemon", "stop")
        sbx("ls")
        with self.assertRaises(ConnectionRefusedError):
            ask("GET", "/v2/sandboxes", KEY)
        self.assertEqual(sbx("e2b", "env"), before)

        # The timeout holds with no daemon, and the one that it calls for serves again.
        box.set_timeout(3)
        sbx("daemon", "stop")
        eventually(lambda: not os.listdir(Path(os.environ["SBX_HOME"], "workspaces")))
        self.assertFalse(box.is_running())


class Storage(Case):
    """Runs with the oldest SDK too."""

    def test_a_build_does_not_reach_the_host(self) -> None:
        with self.assertRaisesRegex(BuildException, "the host itself"):
            Template.build(Template().from_image(f"127.0.0.1:{API.port}/private"), "nosy")
        Sandbox.delete_snapshot("nosy")

    def test_volumes(self) -> None:
        for name in "private", "e2b-private":
            sbx("volume", "create", name)
            self.addCleanup(sbx, "volume", "rm", name)
            self.assertFalse(Volume.destroy(name))
        volume = Volume.create("data")
        self.assertEqual([v.name for v in Volume.list()], ["data"])
        odd = "/a b/it's\n$x"
        written = volume.write_file(odd, b"\0\xff" * 100_000, mode=0o600, force=True)
        self.assertEqual((written.path, written.size, written.mode), (odd, 200_000, 0o600))
        self.assertEqual(volume.read_file(odd, format="bytes"), b"\0\xff" * 100_000)
        with self.assertRaisesRegex(Exception, "409.*only force"):
            volume.write_file(odd, "other")
        with self.assertRaises(NotFoundException):
            volume.make_dir("/no/parent")
        with self.assertRaises(AuthenticationException):
            volume.list("/", token="wrong")
        volume.make_dir("/empty")

        box = self.create(volume_mounts={"/data": volume})
        box.commands.run("cd /data; wc -c 'a b'/*; rmdir empty; echo guest >file; ln -s /etc out")
        self.assertEqual([(e.path, e.target) for e in volume.list("/", depth=2)], [("/a b", None), (odd, None), ("/file", None), ("/out", "/etc")])
        with self.assertRaisesRegex(Exception, "leads out of the volume"):
            volume.read_file("/out/passwd")
        self.assertEqual(volume.update_metadata("/file", uid=7, mode=0o444).uid, 7)
        with self.assertRaisesRegex(SandboxException, "409"):
            Sandbox.create(volume_mounts={"/data": volume})
        box.kill()
        volume.remove("/a b")
        self.assertEqual((volume.read_file("/file"), volume.exists(odd)), ("guest\n", False))
        self.assertEqual([Volume.destroy(volume.volume_id) for _ in range(2)], [True, False])

    def test_templates(self) -> None:
        context = Path(tempfile.mkdtemp(dir="."))
        (context / "site").mkdir()
        for name in "site/index.html", "site/skipped.txt", "it's $one":
            (context / name).write_text(name)
        odd = 'two\n"lines" \\'
        template = (
            Template(file_context_path=context)
            .from_base_image()
            .set_envs({"ODD": odd, "PATH": "/srv/bin:$PATH"})
            .make_dir("/opt/made", user="root")
            .set_workdir("/srv/app")
            .copy("site/*.html", "www")
            .copy("it's $one", "/srv/bin/tool", mode=0o755)
            .run_cmd(f"echo said by $(id -un); command -v tool >found # {time.time()}")
            .set_start_cmd("python3 -m http.server -d www 8000", wait_for_url("http://localhost:8000"))
        )
        logs: list[str] = []
        built = Template.build(template, "site:v1", memory_mb=512, on_build_logs=lambda entry: logs.append(entry.message))
        self.addCleanup(Sandbox.delete_snapshot, "site")
        self.assertIn("said by user", logs)
        self.assertEqual([Template.exists(name) for name in ("site", "site:v1", "site:v2", "base", "other")], [True, True, False, True, False])
        with self.assertRaisesRegex(SandboxException, "404.*tag default"):
            Sandbox.create("site")
        Template.assign_tags("site:v1", ["default", "stable"])
        Template.remove_tags("site", "stable")
        self.assertEqual({(t.tag, t.build_id) for t in Template.get_tags("site")}, {("default", built.build_id), ("v1", built.build_id)})

        box = self.create("site")
        self.assertEqual(ask("GET", "/", {"Host": box.get_host(8000)}), (200, "site/index.html"))
        self.assertEqual(box.commands.run('cat found; ls www; printf %s "$ODD"').stdout, "/srv/bin/tool\nindex.html\n" + odd)
        self.assertEqual((box.get_info().memory_mb, box.get_info().template_id), (512, built.template_id))

        with self.assertRaisesRegex(BuildException, r"(?s)\[1\] RUN echo why; exit 3.*why"):
            Template.build(Template().from_template("site").run_cmd("echo why; exit 3"), "site", memory_mb=512)
        self.assertEqual(len(Template.get_tags("site")), 2)
        with self.assertRaisesRegex(BuildException, "a template of sbx itself"):
            Template.build(Template().from_base_image(), "base")
        if hasattr(Template, "list_builds"):
            self.assertEqual([b.status.value for b in Template.list_builds("site").next_items()], ["error", "ready"])
            self.assertEqual([t.names for t in Template.list().next_items()], [Template.get_info("site").names])


class Crowd(Case):
    def test_a_hundred_at_once(self) -> None:
        """With the SDK's own time-outs. All are asked for together, and all run together."""

        async def use(n: int) -> AsyncSandbox:
            box = await AsyncSandbox.create(envs={"N": str(n)}, timeout=1800)
            await box.files.write("own", box.sandbox_id)
            return box

        async def crowd() -> None:
            boxes = await asyncio.gather(*map(use, range(100)))
            self.assertEqual(len(workspaces()), 100)
            ran = await asyncio.gather(*(box.commands.run("echo $N; cat own") for box in boxes))
            self.assertEqual([r.stdout for r in ran], [f"{n}\n{box.sandbox_id}" for n, box in enumerate(boxes)])
            self.assertEqual(await asyncio.gather(*(box.kill() for box in boxes)), [True] * 100)

        asyncio.run(crowd())


class Images(Case):
    def test_a_build_from_an_image(self) -> None:
        template = Template().from_image(os.environ["IMAGE"]).run_cmd("id -un >first").set_user("other").run_cmd("id -un >/tmp/second")
        Template.build(template, "image")
        self.addCleanup(Sandbox.delete_snapshot, "image")
        self.assertEqual(self.create("image").commands.run("cat /home/user/first /tmp/second; id -un").stdout, "user\nother\nother\n")

    def test_skipping_the_cache_from_a_step_on(self) -> None:
        draw = "cat /proc/sys/kernel/random/uuid >>drawn"
        template = Template().from_image(os.environ["IMAGE"]).run_cmd(draw).skip_cache().run_cmd(draw)
        self.addCleanup(Sandbox.delete_snapshot, "skip")
        drawn = []
        for _ in range(2):
            Template.build(template, "skip")
            drawn.append(self.create("skip").files.read("drawn").split())
        self.assertEqual([before == after for before, after in zip(*drawn, strict=True)], [True, False])

    def test_a_build_that_the_daemon_does_not_outlive(self) -> None:
        info = Template.build_in_background(Template().from_base_image().run_cmd("echo begun; sleep 1000"), "slow")
        self.addCleanup(Sandbox.delete_snapshot, "slow")
        eventually(lambda: "begun" in Template.get_build_status(info).logs)
        os.kill(json.loads(sbx("daemon", "status", "--json"))["pid"], signal.SIGKILL)
        eventually(lambda: not workspaces())
        reason = Template.get_build_status(info).reason
        self.assertTrue(reason and "cut short" in reason.message, reason)


class Network(Case):
    """The test's servers are api.test at 203.0.113.1 and other.test at 203.0.113.2."""

    def reached(self, box: Sandbox) -> list[str]:
        return box.commands.run("for h in api other; do curl -fsm 20 -o /dev/null https://$h.test && echo $h; done; true").stdout.split()

    def test_rules(self) -> None:
        box = self.create(network={"deny_out": ["203.0.113.0/24"], "allow_out": ["203.0.113.2"]})
        self.assertEqual(self.reached(box), ["other"])
        box.update_network({"deny_out": [e2b.ALL_TRAFFIC], "allow_out": ["api.test"]})
        self.assertEqual(self.reached(box), ["api"])
        self.assertEqual((box.get_info().network or {}).get("allow_out"), ["api.test"])
        snapshot = box.create_snapshot().snapshot_id
        self.addCleanup(Sandbox.delete_snapshot, snapshot)
        self.assertEqual(self.reached(self.create(snapshot)), ["api", "other"])
        box.update_network({"allow_internet_access": False})
        self.assertEqual(self.reached(box), [])

    def test_secrets(self) -> None:
        secret = e2b.Secret.create("Token", "first-value", metadata={"for": "api"})
        self.assertEqual(e2b.Secret.update("token", "second-value").version, 2)
        self.assertEqual([(s.name, s.metadata) for s in e2b.Secret.list().next_items()], [("token", {"for": "api"})])
        with self.assertRaisesRegex(SandboxException, "a secret in the variable"):
            Sandbox.create(envs={"TOKEN": e2b.Secret.fill(secret)})
        rule: Any = {"transform": {"headers": {"Authorization": "Bearer " + e2b.Secret.fill(secret)}}}
        box = self.create(network={"rules": {"api.test": [rule]}})
        seen = "curl -sH 'Authorization: own' https://api.test; echo; curl -s https://other.test"
        self.assertEqual(box.commands.run(seen).stdout, "Bearer second-value"[::-1] + "\n")
        self.assertNotIn("second-value", box.commands.run("env").stdout)
        e2b.Secret.update("token", "third-value")
        self.assertEqual(box.commands.run(seen).stdout, "Bearer third-value"[::-1] + "\n")
        box.update_network({})
        self.assertEqual(box.commands.run(seen).stdout, "nwo\n")
        rule["transform"]["headers"] = {"Range": "bytes=0-"}
        with self.assertRaisesRegex(SandboxException, "cannot set the header"):
            box.update_network({"rules": {"api.test": [rule]}})
        self.assertEqual([e2b.Secret.destroy("token") for _ in range(2)], [True, False])
        self.assertEqual(sbx("secret", "ls", "-q"), "")


if __name__ == "__main__":
    unittest.main(warnings="ignore")
