"""Works on a project through `sbx mcp`. The workspace "bare" has no programs, "small" only busybox, and "held" is held."""

import asyncio

from agent_client import Agent, drive, text_of


async def find_the_way(a: Agent) -> None:
    await a.call("create", name="w")
    await a.sh("w", "mkdir deps locked; echo 'def total(): pass' >deps/lib.py; chmod 0 locked")
    await a.says("cart.py  (47 bytes)\ntests/", "list_files", workspace="w", path="src")
    for workspace in ("w", "bare"):
        paths = await a.call("glob", workspace=workspace, pattern="*.py")
        assert paths == {"matches": [{"path": "src/cart.py"}, {"path": "src/tests/test_cart.py"}], "truncated": False}
        lines = "src/cart.py-2-\nsrc/cart.py:3:def total(items):\nsrc/cart.py-4-    return 0"
        await a.says(lines, "search", workspace=workspace, path="src", pattern="DEF TOTAL(", literal=True, ignore_case=True, context=1)
    assert len((await a.call("list_files", workspace="bare", path="src"))["entries"]) == 2
    everywhere = text_of(await a.result("search", workspace="w", pattern="def total", ignored=True, files_only=True))
    assert everywhere.startswith("deps/lib.py\nsrc/cart.py\n[1 of the files and directories could not be read"), everywhere
    assert (await a.call("search", workspace="w", pattern=".", limit=2))["truncated"]

    numbered = "3\tdef total(items):\n[the file goes on: call read_file with line 4]"
    await a.says(numbered, "read_file", workspace="w", path="src/cart.py", line=3, lines=1)
    await a.says('"""A "cart"."""\n\ndef total(items):\n    return 0', "read_file", workspace="w", path="src/cart.py")
    command = r"""printf '"a"\n\\b'; printf '\e[31mred\e[0m\n' >&2; exit 3"""
    await a.says('"a"\n\\b\n[stderr]\nred\n[exit code 3]', "exec", workspace="w", command=command)


async def lose_no_output(a: Agent) -> None:
    result = await a.result("exec", workspace="w", command="seq 200000; echo short >&2")
    file = result.structured_content["stdout_file"]
    assert file in text_of(result) and "stderr_file" not in result.structured_content
    assert (await a.call("read_file", workspace="w", path=file, line=100000, lines=2))["content"] == "100000\n100001\n"
    await a.says(f"{file}:123456:123456", "search", workspace="w", path=file, pattern="^123456$")
    assert await a.sh("w", f"seq 200000 | cmp - {file} && git status --short 2>/dev/null") == (0, "")
    await a.sh("w", "cd /tmp/sbx-output; touch {10..50}.txt; seq 20000")
    assert await a.sh("w", f"ls /tmp/sbx-output | wc -l; test -f {file}") == (0, "20\n")


async def log_in(a: Agent) -> None:
    install = """mkdir -p ~/.tool; printf '#!/bin/sh\necho tool' >~/.tool/tool; chmod +x ~/.tool/tool
        echo 'export PATH=~/.tool:$PATH; echo Welcome; read -r line; cd /' >>~/.bashrc; echo 'export MINE=profile BOTH=profile' >>~/.profile"""
    await a.sh("w", install)
    command = 'tool; echo $MINE $BOTH "${PWD##*/}"; cat'
    await a.says("tool\nprofile call shop\nin\n[exit code 0]", "exec", workspace="w", command=command, env={"BOTH": "call"}, stdin="in\n")
    assert (await a.call("start_job", workspace="w", command="tool", wait_seconds=600))["output"] == "tool\n"
    assert (await a.call("exec", workspace="w", command="tool", no_login=True))["exit_code"] == 127
    await a.sh("w", "echo 'exec sh' >>~/.bashrc")
    assert await a.sh("w", "echo $MINE; sed -i '$d' ~/.bashrc") == (0, "profile\n")
    await a.sh("small", "mkdir -p ~; echo 'export MINE=ash' >>~/.profile")
    assert await a.sh("small", "echo $MINE") == (0, "ash\n")


async def run_jobs(a: Agent) -> None:
    script = "echo listening; until [ -e /tmp/go ]; do sleep 0.1; done; echo oops >&2; seq 100000; exit 4"
    first = await a.call("start_job", workspace="w", command=script, until="listening", wait_seconds=600)
    assert (first["running"], first["found"], first["output"], first["next_offset"]) == (True, True, "listening\n", 10)
    job = first["job"]
    waiting = f'["listening" has not appeared]\n[job {job} is running; poll_job with offset 10 gives what comes next]'
    await a.says(waiting, "poll_job", workspace="w", job=job, offset=10, until="listening", wait_seconds=1)
    await a.call("fork", workspace="w", name="copy")
    assert await a.call("kill_job", workspace="copy", job=job) == {"job": job, "running": False, "exit_code": 143}
    assert [j["running"] for j in (await a.call("list_jobs", workspace="w"))["jobs"]] == [False, True]

    last, _ = await asyncio.gather(a.call("poll_job", workspace="w", job=job, offset=10, wait_seconds=600), a.sh("w", "touch /tmp/go"))
    assert (last["running"], last["exit_code"], last["truncated"]) == (False, 4, True), last
    assert await a.sh("w", f"wc -l <{last['output_file']}") == (0, "100001\n")
    flood = await a.call("start_job", workspace="w", command="seq 400000", wait_seconds=600)
    again = await a.call("poll_job", workspace="w", job=flood["job"])
    assert again["lost_bytes"] > 1_000_000 and again["output"].endswith("\n400000\n")


async def see_progress(a: Agent) -> None:
    values: list[float] = []
    seen = asyncio.Event()

    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        values.append(progress)
        if message == "step 2" and len(values) > 1:
            seen.set()

    command = "echo step 1; echo step 2; until [ -e /tmp/seen ]; do sleep 0.1; done"
    call = asyncio.create_task(a.session.call_tool("exec", {"workspace": "w", "command": command}, progress_callback=on_progress))
    await asyncio.wait_for(seen.wait(), 120)
    await a.sh("w", "touch /tmp/seen")
    assert (await call).structured_content["exit_code"] == 0 and values == sorted(set(values))


async def be_told_what_to_do(a: Agent) -> None:
    await a.refused("call exec with sudo", "read_file", workspace="w", path="/etc/shadow")
    await a.refused("call exec with sudo", "write_file", workspace="w", path="/etc/new", content="")
    await a.refused("call list_files", "read_file", workspace="w", path="src")
    await a.refused("call read_file", "list_files", workspace="w", path="src/cart.py")
    await a.refused("call exec with sudo", "list_files", workspace="w", path="locked")
    await a.refused("does not exist", "list_files", workspace="w", path="absent")
    await a.refused("list_files and glob", "search", workspace="w", path="absent", pattern="a")
    await a.refused("read it with exec", "read_file", workspace="w", path="/dev/null")
    await a.refused("ends at line 4", "read_file", workspace="w", path="src/cart.py", line=5)
    await a.refused("set literal", "search", workspace="w", pattern="total(")
    await a.refused("another workdir", "exec", workspace="w", command="true", workdir="absent")
    await a.refused("list_jobs", "poll_job", workspace="w", job=99)
    await a.refused("list shows", "create", name="w")
    await a.refused("reserved", "create", name="ls")
    await a.refused("ask the user to resume", "exec", workspace="held", command="true")
    await a.refused("ask the user to resume", "run_code", workspace="held", code="1")
    await a.call("edit_file", workspace="w", path="src/cart.py", old_text="0", new_text="sum(items)")
    await a.refused("remove with force", "remove", workspace="w")


drive(find_the_way, lose_no_output, log_in, run_jobs, see_progress, be_told_what_to_do)
