"""Drives commands, terminals, files and watches through E2B's Python SDK. The variables of `sbx e2b env` are set, and $SBX is the program."""

import asyncio
import gzip
import hashlib
import http.client
import io
import json
import os
import random
import subprocess
import time
import unittest
from collections.abc import Callable
from urllib.parse import urlsplit

from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    FileNotFoundException,
    FilesystemEvent,
    FileType,
    InvalidArgumentException,
    NotEnoughSpaceException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    TimeoutException,
)

ADDRESS = urlsplit(os.environ["E2B_SANDBOX_URL"]).netloc
box: Sandbox


def setUpModule() -> None:
    global box
    box = Sandbox.create(timeout=3600)
    unittest.addModuleCleanup(box.kill)


def sbx(*args: str) -> str:
    return subprocess.run([os.environ["SBX"], *args], check=True, capture_output=True, text=True).stdout.strip()


def sh(script: str) -> str:
    return box.commands.run(script).stdout.strip()


def eventually(happened: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not happened():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def begin(method: str, url: str, headers: dict[str, str], body: bytes | None = None) -> http.client.HTTPConnection:
    conn = http.client.HTTPConnection(ADDRESS)
    conn.request(method, url[url.index("/files") :], body, headers)
    return conn


def fetch(method: str, url: str, headers: dict[str, str], body: bytes | None = None) -> tuple[int, bytes]:
    reply = begin(method, url, headers, body).getresponse()
    return reply.status, reply.read()


def held(kind: str) -> int:
    """Counts the agent's descriptors of a kind."""
    return box.commands.run("ls -l /proc/1/fd", user="root").stdout.count(kind)


def seen(events: list[FilesystemEvent]) -> list[str]:
    return [f"{e.type.name} {e.name}" for e in events]


class Commands(unittest.TestCase):
    def test_user_directory_and_variables(self) -> None:
        self.assertEqual(sh("mkdir -p sub; echo $USER $PWD"), "user /home/user")
        self.assertEqual(box.commands.run('echo "$PWD $A"', cwd="sub", envs={"A": "it's $x"}).stdout, "/home/user/sub it's $x\n")
        self.assertEqual(box.commands.run("echo $USER $PWD", user="root", cwd="~").stdout, "root /root\n")
        with self.assertRaisesRegex(InvalidArgumentException, "/nowhere"):
            box.commands.run("true", cwd="/nowhere")
        with self.assertRaisesRegex(AuthenticationException, "stranger"):
            box.commands.run("true", user="stranger")

    def test_failure(self) -> None:
        with self.assertRaises(CommandExitException) as caught:
            box.commands.run("echo out; echo err >&2; exit 137")
        e = caught.exception
        self.assertEqual((e.exit_code, e.stdout, e.stderr, e.error), (137, "out\n", "err\n", "exit status 137"))
        self.assertRegex(sbx("audit", sbx("ls", "-q"), "--json"), r'"argv":\["/bin/bash","-l","-c","echo out;[^\n]*"exit_code":137')

    def test_list_and_kill(self) -> None:
        script = "sleep 600 # " + "long " * 500
        job = box.commands.run(script, background=True, envs={"A": "b"}, cwd="/tmp")
        listed = [(p.cmd, p.args, dict(p.envs), p.cwd) for p in box.commands.list() if p.pid == job.pid]
        self.assertEqual(listed, [("/bin/bash", ["-l", "-c", script], {"A": "b"}, "/tmp")])
        self.assertEqual([job.kill(), job.kill()], [True, False])
        with self.assertRaises(CommandExitException) as caught:
            job.wait()
        self.assertEqual((caught.exception.exit_code, caught.exception.error), (-1, "signal: killed"))
        with self.assertRaises(NotFoundException):
            box.commands.connect(job.pid)

    def test_a_time_out_ends_the_command(self) -> None:
        with self.assertRaises(TimeoutException):
            box.commands.run("sleep 601", timeout=1)
        eventually(lambda: sh("pgrep -fc '^sleep 601' || true") == "0")

    def test_input(self) -> None:
        data = random.Random(1).randbytes(3 << 20)
        job = box.commands.run("sha256sum", background=True, stdin=True)
        job.send_stdin(data[:-10])
        if hasattr(box.commands, "stream_input"):
            box.commands.stream_input(job.pid, [data[-10:-5], data[-5:]])
        else:
            job.send_stdin(data[-10:])
        job.close_stdin()
        self.assertEqual(job.wait().stdout.split()[0], hashlib.sha256(data).hexdigest())
        deaf = box.commands.run("sleep 600", background=True)
        self.addCleanup(deaf.kill)
        with self.assertRaisesRegex(SandboxException, "is closed"):
            deaf.send_stdin("x")

    def test_a_slow_reader_loses_nothing(self) -> None:
        job = box.commands.run("seq 3000000", background=True, timeout=0)
        time.sleep(1)
        self.assertTrue(job.wait().stdout == "".join(f"{n + 1}\n" for n in range(3000000)))

    def test_a_reader_that_leaves_holds_nothing_up(self) -> None:
        before = held("pipe")
        job = box.commands.run("head -c 100M /dev/zero; touch finished", background=True, timeout=0)
        next(iter(job))
        job.disconnect()
        eventually(lambda: box.files.exists("finished") and held("pipe") <= before)

    def test_a_command_outlives_a_pause_and_the_daemon(self) -> None:
        job = box.commands.run('echo first; read -r; echo unheard; touch said; read -r a; echo "$a"', background=True, stdin=True, timeout=0)
        self.assertEqual(next(iter(job))[0], "first\n")
        watch = box.files.watch_dir("~")
        unread = box.commands.run("yes", background=True, timeout=0)
        time.sleep(1)
        box.pause()
        with self.assertRaises(SandboxException):
            job.wait()
        sbx("daemon", "stop")
        sbx("ls")
        box.connect()
        unread.kill()
        box.commands.send_stdin(job.pid, "\n")
        eventually(lambda: box.files.exists("said"))
        again = box.commands.connect(job.pid)
        box.commands.send_stdin(job.pid, "last\n")
        self.assertEqual(again.wait().stdout, "unheard\nlast\n")
        self.assertIn("CREATE said", seen(watch.get_new_events()))
        watch.stop()

    def test_terminal(self) -> None:
        shown = bytearray()
        terminal = box.pty.create(PtySize(rows=24, cols=80))
        box.pty.resize(terminal.pid, PtySize(rows=50, cols=132))
        box.pty.send_stdin(terminal.pid, b"echo $TERM $(stty size); exit\n")
        self.assertEqual(terminal.wait(on_pty=shown.extend).exit_code, 0)
        self.assertIn(b"xterm-256color 50 132\r\n", shown)

    def test_a_killed_sandbox_is_named_as_the_cause(self) -> None:
        other = Sandbox.create()
        job = other.commands.run("sleep 600", background=True)
        other.kill()
        with self.assertRaisesRegex(TimeoutException, "was killed"):
            job.wait()

    def test_more_at_once_than_sbx_has_jobs(self) -> None:
        async def crowd() -> list[str]:
            same = await AsyncSandbox.connect(box.sandbox_id)
            jobs = [await same.commands.run(f"read -r; echo {n}", background=True, stdin=True, timeout=0) for n in range(70)]
            await asyncio.gather(*(same.commands.send_stdin(job.pid, "\n") for job in jobs))
            return [(await job.wait()).stdout for job in jobs]

        self.assertEqual(asyncio.run(crowd()), [f"{n}\n" for n in range(70)])


class Files(unittest.TestCase):
    def test_every_encoding(self) -> None:
        for size in (0, 5, 3 << 20):
            for stream, packed in ((False, False), (True, False), (True, True)):
                data = random.randbytes(size)
                info = box.files.write("a b/é#?.bin", io.BytesIO(data) if stream else data, use_octet_stream=stream, gzip=packed)
                self.assertEqual(info.path, "/home/user/a b/é#?.bin")
                self.assertTrue(box.files.read(info.path, format="bytes", gzip=packed) == data, (size, stream, packed))
        self.assertEqual(sh("ls -A 'a b'"), "é#?.bin")
        self.assertIn("MemTotal", box.files.read("/proc/meminfo"))

    def test_what_is_made_belongs_to_the_user(self) -> None:
        box.files.write_files([{"path": "/app/src/one", "data": "1"}, {"path": "/app/two", "data": "22"}], metadata={"by": "me"})
        sh("ln -s src/one /app/link; ln -s nothing /app/src/broken")
        self.assertEqual([box.files.make_dir("/app/empty") for _ in range(2)], [True, False])
        listed = {e.path: e for e in box.files.list("/app", depth=2)}
        self.assertEqual([p for p in listed if "broken" not in p], ["/app/empty", "/app/link", "/app/src", "/app/src/one", "/app/two"])
        self.assertEqual({(e.owner, e.group) for e in listed.values()}, {("user", "user")})
        two = listed["/app/two"]
        self.assertEqual((two.type, two.size, two.mode, two.permissions, two.metadata), (FileType.FILE, 2, 0o644, "-rw-r--r--", {"by": "me"}))
        self.assertEqual(listed["/app/link"].symlink_target, "/app/src/one")
        self.assertIsNone(box.files.write("/app/link", "through").metadata)
        self.assertEqual(box.files.read(box.files.rename("/app/src/one", "/app/new/place").path), "through")
        box.files.remove("/app")
        box.files.remove("/app")
        self.assertFalse(box.files.exists("/app"))
        self.assertEqual(box.files.write("mine", "", user="root").path, "/root/mine")

    def test_refusals(self) -> None:
        sh("mkfifo /tmp/fifo; sudo mkdir /small; sudo mount -t tmpfs -o size=1m small /small")
        cases: list[tuple[type[Exception], Callable[[], object]]] = [
            (FileNotFoundException, lambda: box.files.read("absent")),
            (FileNotFoundException, lambda: box.files.list("absent")),
            (FileNotFoundException, lambda: box.files.rename("absent", "other")),
            (FileNotFoundException, lambda: box.files.watch_dir("absent")),
            (InvalidArgumentException, lambda: box.files.read("/tmp")),
            (InvalidArgumentException, lambda: box.files.read("/tmp/fifo")),
            (InvalidArgumentException, lambda: box.files.write("/tmp/fifo", "")),
            (InvalidArgumentException, lambda: box.files.write("/tmp", bytes(20 << 20))),
            (InvalidArgumentException, lambda: box.files.make_dir("/etc/passwd")),
            (InvalidArgumentException, lambda: box.files.list("/etc/passwd")),
            (InvalidArgumentException, lambda: box.files.remove("")),
            (InvalidArgumentException, lambda: box.files.write("x", "", metadata={"k": "v" * 5000})),
            (AuthenticationException, lambda: box.files.read("x", user="stranger")),
            (AuthenticationException, lambda: box.files.exists("x", user="stranger")),
            (NotEnoughSpaceException, lambda: box.files.write("/small/x", bytes(20 << 20))),
        ]
        for number, (refusal, attempt) in enumerate(cases):
            with self.subTest(number), self.assertRaises(refusal):
                attempt()
        self.assertEqual(box.files.list("/small"), [])

    def test_signed_addresses(self) -> None:
        raw = {"Content-Type": "application/octet-stream"}
        up, down = box.upload_url("signed", use_signature_expiration=600), box.download_url("signed")
        self.assertEqual(fetch("POST", up, raw, b"0123456789")[0], 200)
        self.assertEqual(fetch("GET", down, {}), (200, b"0123456789"))
        self.assertEqual(fetch("GET", down, {"Range": "bytes=2-4"}), (206, b"234"))
        self.assertEqual(gzip.decompress(fetch("GET", down, {"Accept-Encoding": "gzip"})[1]), b"0123456789")
        self.assertEqual(fetch("POST", down, raw, b"")[0], 401)
        self.assertEqual(fetch("GET", down.replace("signed", "other"), {})[0], 401)
        status, body = fetch("GET", box.download_url("signed", use_signature_expiration=-5), {})
        self.assertEqual((status, json.loads(body)["message"]), (401, "signature is already expired"))

    def test_an_upload_that_is_cut_short_spoils_nothing(self) -> None:
        box.files.write("cut/old", "as it was")
        for name in ("cut/old", "cut/new"):
            conn = begin("POST", box.upload_url(name), {"Content-Type": "application/octet-stream", "Content-Length": str(9 << 20)})
            conn.send(bytes(4 << 20))
            eventually(lambda: len(box.files.list("cut")) == 2)
            conn.close()
            eventually(lambda: len(box.files.list("cut")) == 1)
        self.assertEqual(box.files.read("cut/old"), "as it was")


class Watches(unittest.TestCase):
    def test_polling(self) -> None:
        box.files.make_dir("polled/old")
        watch = box.files.watch_dir("polled", recursive=True, include_entry=True)
        box.files.write("polled/old/f", "text")
        events = watch.get_new_events()
        self.assertEqual(seen(events), ["CREATE old/f", "CHMOD old/f", "WRITE old/f"])
        self.assertEqual([e.entry and e.entry.size for e in events], [4, 4, 4])
        box.files.write("polled/old/f", bytes(2 << 20))
        self.assertEqual(seen(watch.get_new_events()), ["CREATE old/f", "WRITE old/f"])
        sh("cd polled; mv old new; mkdir -p a/b/c; echo >a/b/c/deep")
        self.assertLessEqual({"RENAME old", "CREATE new", "CREATE a/b", "WRITE a/b/c/deep"}, set(seen(watch.get_new_events())))
        sh("rm polled/new/f")
        self.assertEqual(seen(watch.get_new_events()), ["REMOVE new/f"])
        watch.stop()
        self.assertEqual(held("inotify"), 0)

    def test_streaming(self) -> None:
        async def watch() -> list[str]:
            same = await AsyncSandbox.connect(box.sandbox_id)
            events: asyncio.Queue[FilesystemEvent] = asyncio.Queue()
            await same.files.make_dir("streamed/below")
            handle = await same.files.watch_dir("streamed", on_event=events.put_nowait)
            await same.commands.run("cd streamed; mkdir below/unseen one; rmdir one")
            got = [await events.get(), await events.get()]
            await handle.stop()  # type: ignore[no-untyped-call]
            return seen(got)

        self.assertEqual(asyncio.run(watch()), ["CREATE one", "REMOVE one"])
        eventually(lambda: held("inotify") == 0)


if __name__ == "__main__":
    unittest.main(warnings="ignore")
