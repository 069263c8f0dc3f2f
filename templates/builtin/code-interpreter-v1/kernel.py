"""One running Jupyter kernel."""

import asyncio
import os
import queue
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import zmq
from jupyter_client.manager import AsyncKernelManager
from languages import Language
from refusal import Refusal

# sbx writes the workspace's variables here whenever they change.
WORKSPACE_ENV = Path("/dev/shm/sbx-environ")
# These describe the process that wrote the file.
NOT_INHERITED = {"HOME", "USER", "LOGNAME", "PWD", "OLDPWD", "SHLVL", "_"}
START_SECONDS = 300
POLL_SECONDS = 0.2

Message = dict[str, Any]


class Died(Exception):
    """The kernel's process has ended."""


def workspace_env() -> dict[str, str]:
    try:
        entries = os.fsdecode(WORKSPACE_ENV.read_bytes()).split("\0")
    except OSError:
        entries = []
    env = dict(entry.split("=", 1) for entry in entries if "=" in entry) or dict(os.environ)
    return {name: value for name, value in env.items() if name not in NOT_INHERITED}


class Kernel:
    def __init__(self, language: Language) -> None:
        self.language = language
        # The variables that the kernel's code can see.
        self.env: dict[str, str] = {}
        self.used = False
        self.stopped = False
        self.discarding: asyncio.Task[None] | None = None
        self.directory = Path(tempfile.mkdtemp(prefix="sbx-kernel-", dir="/dev/shm"))
        self.manager = AsyncKernelManager(
            transport=language.transport,
            ip=str(self.directory / "socket") if language.transport == "ipc" else "127.0.0.1",
            connection_file=str(self.directory / "connection.json"),
        )
        self.manager._kernel_spec = language.spec

    async def start(self, cwd: str) -> None:
        env = workspace_env()
        if self.language.inherits_variables:
            self.env = dict(env)
        env |= {"HOME": str(Path.home()), "USER": "root", "LOGNAME": "root"}
        # A kernel must not outlive a server that was killed, and not all of them watch their parent.
        self.language.spec.argv = ["setpriv", "--pdeathsig", "KILL", *self.manager.format_kernel_cmd()]
        try:
            await self.manager.start_kernel(cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
            self.client = self.manager.client()
            # With a limit, a burst of output would lose messages, perhaps the one that ends an execution.
            self.client.context.setsockopt(zmq.RCVHWM, 0)
            self.client.start_channels(stdin=False, hb=False, control=False)
            await self.client.wait_for_ready(START_SECONDS)
            await self.run_unseen(self.language.at_start)
        except (OSError, RuntimeError, Died) as error:
            await self.stop()
            raise Refusal(500, f"the {self.language.name} kernel did not start: {error}") from error

    async def alive(self) -> bool:
        return not self.stopped and bool(await self.manager.is_alive())

    async def interrupt(self) -> None:
        if await self.alive():
            await self.manager.interrupt_kernel()

    async def stop(self) -> None:
        if self.stopped:
            return
        self.stopped = True
        if self.discarding:
            self.discarding.cancel()
        if self.manager.has_kernel:
            await self.manager.shutdown_kernel(now=True)
        if hasattr(self, "client"):
            # An execution may be polling the sockets. It sees that the kernel is gone when it next looks.
            asyncio.get_running_loop().call_later(10 * POLL_SECONDS, self.client.stop_channels)
        shutil.rmtree(self.directory, ignore_errors=True)

    async def run(self, code: str, seen: bool = True) -> AsyncIterator[Message | None]:
        """Gives the messages of an execution until it ends, and None whenever it has been quiet for a moment."""
        if self.discarding:
            self.discarding.cancel()
        request = self.client.execute(code, silent=not seen, store_history=seen, allow_stdin=False, stop_on_error=False)
        while not self.stopped:
            try:
                message = await self.client.get_iopub_msg(timeout=POLL_SECONDS)
            except queue.Empty:
                if not await self.alive():
                    break
                yield None
                continue
            if message["parent_header"].get("msg_id") != request:
                yield None
            elif message["msg_type"] == "status" and message["content"]["execution_state"] == "idle":
                # The replies say nothing new, but would pile up.
                while await self.client.shell_channel.msg_ready():
                    await self.client.get_shell_msg()
                if not self.stopped:
                    self.discarding = asyncio.create_task(self.discard())
                return
            else:
                yield message
        raise Died("its process ended")

    async def discard(self) -> None:
        """Takes what threads and timers print between executions, which would otherwise fill the memory."""
        while True:
            await self.client.get_iopub_msg()
            await asyncio.sleep(0)  # a message that is ready lets nothing else run

    async def move(self, cwd: str) -> None:
        if not self.language.change_directory:
            raise Refusal(400, f"a {self.language.name} kernel that runs cannot change its directory")
        await self.run_unseen(self.language.change_directory(cwd))

    async def run_unseen(self, code: str) -> None:
        if code:
            async for _ in self.run(code, seen=False):
                pass

    async def prepare(self, env: dict[str, str]) -> None:
        """Gives the kernel the workspace's variables and env. Those that its own code set stay."""
        wanted = workspace_env() | env
        lines = [] if self.used else [self.language.at_first_use]
        if set_variable := self.language.set_variable:
            changes = [set_variable(name, wanted.get(name)) for name in wanted | self.env if wanted.get(name) != self.env.get(name)]
            lines += [self.language.join(changes)] if changes else []
        elif env:
            raise Refusal(400, f"variables cannot be set for one execution in {self.language.name}")
        self.env, self.used = wanted, True
        await self.run_unseen("\n".join(lines).strip())
