"""Times the thing that its argument names through E2B's SDK: one round for each line of input, answered with its seconds."""

import asyncio
import os
import sys
import time
from collections.abc import Callable

from e2b import AsyncSandbox, Sandbox
from e2b_code_interpreter import Sandbox as Interpreter  # type: ignore[import-untyped, unused-ignore]

CROWD = 100


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def from_scratch(work: Callable[[list[Sandbox]], object]) -> float:
    made: list[Sandbox] = []
    took = timed(lambda: work(made))
    made[0].kill()
    time.sleep(1)  # what the daemon still does must not slow the baseline
    return took


def first_command(made: list[Sandbox]) -> None:
    made.append(Sandbox.create())
    made[0].commands.run("true")


def first_cell(made: list[Sandbox]) -> None:
    box = Interpreter.create()
    made.append(box)
    assert box.run_code("import pandas; 1").text == "1"


def upload(box: Sandbox) -> None:
    with open("data", "rb") as file:
        box.files.write("data", file)


def download(box: Sandbox) -> None:
    """Does what `sbx cp` does to a file that exists."""
    with open("data.new", "wb") as file:
        file.writelines(box.files.read("data", format="stream"))
        file.flush()
        os.fsync(file.fileno())
    os.rename("data.new", "data")


async def crowd() -> float:
    async def one(n: int) -> AsyncSandbox:
        box = await AsyncSandbox.create(timeout=3600, request_timeout=600)
        assert (await box.commands.run(f"echo {n}", timeout=600)).stdout == f"{n}\n"
        return box

    began = time.perf_counter()
    boxes = await asyncio.gather(*map(one, range(CROWD)))
    took = time.perf_counter() - began
    assert all(await asyncio.gather(*(box.kill() for box in boxes)))
    return took


def serve(one_round: Callable[[], float]) -> None:
    for _ in sys.stdin:
        print(f"{one_round():.9f}", flush=True)


what = sys.argv[1]
if what == "create":
    serve(lambda: from_scratch(first_command))
elif what == "cell":
    serve(lambda: from_scratch(first_cell))
elif what == "crowd":
    serve(lambda: asyncio.run(crowd()))
else:
    with Sandbox.create(timeout=3600) as sandbox:
        if what != "command":
            upload(sandbox)
        steps: dict[str, Callable[[], object]] = {
            "command": lambda: sandbox.commands.run("true"),
            "upload": lambda: upload(sandbox),
            "download": lambda: download(sandbox),
        }
        serve(lambda: timed(steps[what]))
