"""Times one thing through E2B's SDK, and prints the seconds of each round. The arguments are the thing and the rounds."""

import asyncio
import os
import sys
import time
from collections.abc import Callable

from e2b import AsyncSandbox, Sandbox
from e2b_code_interpreter import Sandbox as Interpreter  # type: ignore[import-untyped, unused-ignore]

what, rounds = sys.argv[1], int(sys.argv[2])


def timed(work: Callable[[], object]) -> None:
    began = time.perf_counter()
    work()
    print(time.perf_counter() - began)


def from_scratch(work: Callable[[list[Sandbox]], object]) -> None:
    for _ in range(rounds):
        made: list[Sandbox] = []
        timed(lambda: work(made))  # noqa: B023
        made[0].kill()
        time.sleep(1)  # for the warm pool


def first_command(made: list[Sandbox]) -> None:
    made.append(Sandbox.create())
    made[0].commands.run("true")


def first_cell(made: list[Sandbox]) -> None:
    box = Interpreter.create()
    made.append(box)
    assert box.run_code("import pandas; 1").text == "1"


async def crowd() -> None:
    async def one(n: int) -> AsyncSandbox:
        box = await AsyncSandbox.create(timeout=3600, request_timeout=600)
        assert (await box.commands.run(f"echo {n}", timeout=600)).stdout == f"{n}\n"
        return box

    began = time.perf_counter()
    boxes = await asyncio.gather(*map(one, range(rounds)))
    print(time.perf_counter() - began)
    assert all(await asyncio.gather(*(box.kill() for box in boxes)))


if what == "create":
    from_scratch(first_command)
elif what == "cell":
    from_scratch(first_cell)
elif what == "crowd":
    asyncio.run(crowd())
else:
    with Sandbox.create(timeout=3600) as sandbox:
        data = os.urandom(0 if what == "command" else 100_000_000)
        sandbox.files.write("data", data)
        steps: dict[str, Callable[[], object]] = {
            "command": lambda: sandbox.commands.run("true"),
            "upload": lambda: sandbox.files.write("data", data),
            "download": lambda: sandbox.files.read("data", format="bytes"),
        }
        for _ in range(rounds):
            timed(steps[what])
