"""Drives E2B's interpreter and desktop SDKs. The variables of `sbx e2b env` are set, and $SBX is the program."""

import asyncio
import base64
import os
import struct
import subprocess
import time
import unittest
from collections.abc import Callable

import e2b_code_interpreter  # type: ignore[import-untyped, unused-ignore]
import e2b_desktop  # type: ignore[import-untyped, unused-ignore]
from e2b import NotFoundException, TimeoutException
from e2b_code_interpreter import charts


def size(png: bytes | bytearray) -> tuple[int, ...]:
    assert png.startswith(b"\x89PNG")
    return struct.unpack(">II", png[16:24])


def eventually(happened: Callable[[], object]) -> None:
    deadline = time.monotonic() + 240
    while not happened():
        assert time.monotonic() < deadline
        time.sleep(0.2)


class Interpreter(unittest.TestCase):
    def setUp(self) -> None:
        self.box = e2b_code_interpreter.Sandbox.create(envs={"WHO": "box"}, timeout=900)
        self.addCleanup(self.box.kill)

    def test_results(self) -> None:
        self.box.files.write("sales.csv", "month,sold\nMay,3\nJune,5\n")
        lines: list[object] = []
        ran = self.box.run_code("import os, pandas; print(os.environ['WHO']); f = pandas.read_csv('sales.csv'); f", on_stdout=lines.append)
        self.assertEqual([str(line) for line in lines], ["box\n"])
        self.assertEqual(ran.results[0].data, {"month": ["May", "June"], "sold": [3, 5]})
        figure = self.box.run_code("f.plot.bar(x='month');").results[0]
        self.assertGreater(size(base64.b64decode(figure.png or ""))[0], 100)
        assert isinstance(figure.chart, charts.BarChart)
        self.assertEqual([(bar.label, bar.group, bar.value) for bar in figure.chart.elements], [("May", "sold", 3), ("June", "sold", 5)])
        failed = self.box.run_code("{}['key']")
        assert failed.error
        self.assertEqual((failed.error.name, failed.execution_count), ("KeyError", 3))
        self.assertEqual(self.box.run_code("process.env.WHO", language="js", envs={"WHO": "once"}).text, "once")

    def test_contexts_and_timeouts(self) -> None:
        context = self.box.create_code_context(cwd="/tmp", language="bash")
        self.assertIn(context, self.box.list_code_contexts())
        self.assertEqual(self.box.run_code("pwd", context=context).logs.stdout, ["/tmp\n"])
        self.box.restart_code_context(context)
        self.box.remove_code_context(context)
        self.assertRaises(NotFoundException, self.box.run_code, "pwd", context=context)
        self.box.run_code("import time; kept = 7")
        self.assertRaises(TimeoutException, self.box.run_code, "time.sleep(1000)", timeout=2)
        self.assertEqual(self.box.run_code("kept").text, "7")

    def test_pause_and_async(self) -> None:
        self.box.run_code("n = 41")
        self.box.pause()

        async def resume() -> object:
            again = await e2b_code_interpreter.AsyncSandbox.connect(self.box.sandbox_id)
            return (await again.run_code("n + 1")).text

        self.assertEqual(asyncio.run(resume()), "42")


class Desktop(unittest.TestCase):
    def test_a_session(self) -> None:
        box = e2b_desktop.Sandbox.create(resolution=(1280, 720), timeout=900)
        self.addCleanup(box.kill)
        self.assertEqual(box.get_screen_size(), (1280, 720))
        self.assertEqual(size(box.screenshot()), (1280, 720))
        box.drag((600, 500), (700, 600))
        self.assertEqual(box.get_cursor_position(), (700, 600))

        def shows(title: str) -> Callable[[], bool]:
            return lambda: title in box.commands.run("xdotool getactivewindow getwindowname || true").stdout

        box.launch("xfce4-terminal")
        eventually(shows("Terminal"))
        self.assertIn(box.get_current_window_id(), box.get_application_windows("xfce4-terminal"))
        box.write("echo '<title>typed</title>' >page.html")
        box.press("enter")
        eventually(lambda: box.files.exists("page.html"))
        box.open("page.html")
        eventually(shows("typed - Chromium"))
        box.press(["ctrl", "t"])
        eventually(shows("New Tab"))

        # sbx shows the SDK's screen, and its viewer is not in the way of the SDK's stream.
        name = subprocess.check_output([os.environ["SBX"], "ls", "--quiet"], text=True).strip()
        self.assertEqual(size(subprocess.check_output([os.environ["SBX"], "screenshot", name, "-"])), (1280, 720))
        subprocess.check_output([os.environ["SBX"], "desktop", name, "--print"])
        for _ in range(2):
            box.stream.start(require_auth=True)
            self.assertIn("noVNC", box.commands.run("curl -fsS --noproxy '*' localhost:6080/vnc.html").stdout)
            box.stream.stop()
            eventually(lambda: not box.commands.run("pgrep -x x11vnc; netstat -ltn | grep -E ':(5900|6080) '; true").stdout)


if __name__ == "__main__":
    unittest.main()
