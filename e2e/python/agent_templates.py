"""Tries run_code and the desktop's tools on the real templates."""

from agent_client import Agent, drive, images_of


async def run_code(a: Agent) -> None:
    await a.call("create", name="data", template="code-interpreter-v1")
    await a.says("made\n", "run_code", workspace="data", code="import pandas; f = pandas.DataFrame({'a': [1, 2, 4]}); print('made')")
    chart = await a.result("run_code", workspace="data", code="f.plot(); int(f.a.sum())")
    assert [kind for kind, _ in images_of(chart)] == ["image/png"] and "7\n" in chart.structured_content["result"], chart
    assert (await a.call("run_code", workspace="data", code="1 / 0"))["error"]["name"] == "ZeroDivisionError"
    assert (await a.call("run_code", workspace="data", code="import time; time.sleep(1000)", timeout_seconds=2))["timed_out"]
    await a.call("fork", workspace="data", name="copy")
    await a.says("[result]\n3\n", "run_code", workspace="copy", code="len(f)")
    await a.says("[result]\n42\n", "run_code", workspace="data", code="6 * 7", language="javascript")
    await a.says("b\n", "run_code", workspace="data", code="echo $A", language="bash", env={"A": "b"})
    await a.call("write_file", workspace="data", path="answer.py", content="it = 42")
    await a.says("[result]\n42\n", "run_code", workspace="data", code="import answer; answer.it")
    assert (await a.call("start_job", workspace="data", command="python -c 'print(42); import signal; signal.pause()'", until="42"))["found"]
    await a.refused("use one of", "run_code", workspace="data", code="1", language="cobol")


async def use_the_desktop(a: Agent) -> None:
    await a.call("create", name="screen", template="desktop")
    assert (await a.call("start_job", workspace="screen", command="xdpyinfo", wait_seconds=600))["exit_code"] == 0
    before = await a.result("screenshot", workspace="screen")
    middle = {"x": before.structured_content["width"] // 2, "y": before.structured_content["height"] // 2}
    await a.call("start_job", workspace="screen", command="xfce4-terminal --maximize --title typed-into")
    assert (await a.sh("screen", "xdotool search --sync --onlyvisible --name typed-into"))[0] == 0
    await a.call("click", workspace="screen", **middle)
    await a.call("type", workspace="screen", text="seq 200; echo $((6 * 7)) 'a b' >/tmp/typed")
    await a.call("key", workspace="screen", keys="enter")
    assert await a.sh("screen", "until [ -s /tmp/typed ]; do sleep 0.1; done; cat /tmp/typed") == (0, "42 a b\n")
    await a.call("scroll", workspace="screen", direction="up", **middle)
    assert images_of(await a.result("screenshot", workspace="screen")) != images_of(before)


drive(run_code, use_the_desktop)
