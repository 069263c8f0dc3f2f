"""Contexts: each is a language, a directory, and a kernel that is started when it is needed."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path

import events
import languages
from events import Event
from kernel import Died, Kernel
from refusal import Refusal

MAX_CONTEXTS = 64
# Code that ignores an interrupt may keep the next execution waiting for this long.
PATIENCE_SECONDS = 5
# Every workspace is restored with these in memory, though not under any name.
PRELOAD = "__import__('sbx_display').preload()"

Send = Callable[[Event], Awaitable[None]]


def make_directory(cwd: str) -> None:
    try:
        Path(cwd).mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise Refusal(400, f"{cwd!r:.200} cannot be the context's directory: {error}") from None


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self.kernel: Kernel | None = None
        self.removed = False
        self.count = 0
        # Executions take turns, in the order in which they came.
        self.turn = asyncio.Lock()
        # For each execution that waits, whether its client has gone.
        self.waiting: list[asyncio.Event] = []
        # Why the variables are gone, if no client has been told.
        self.loss = ""

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def running(self) -> Kernel:
        """Gives a live kernel. The caller has the turn."""
        if self.kernel and not await self.kernel.alive():
            self.loss = "its kernel had ended"
            await self.stop()
        if self.removed:
            raise Refusal(404, "the context was removed")
        if self.kernel:
            return self.kernel
        make_directory(self.cwd)
        kernel = Kernel(languages.find(self.language))
        await kernel.start(self.cwd)
        self.kernel, self.count = kernel, 0
        return kernel

    async def start(self, code: str = "") -> None:
        async with self.turn:
            await (await self.running()).run_unseen(code)

    async def stop(self) -> None:
        kernel, self.kernel = self.kernel, None
        if kernel:
            await kernel.stop()

    async def restart(self) -> None:
        await self.stop()
        self.loss = ""
        await self.start()

    async def interrupt(self) -> None:
        if self.kernel and self.turn.locked():
            await self.kernel.interrupt()

    async def move(self, cwd: str | None) -> None:
        """Changes the context's directory. Asked for the same again, it leaves the code wherever that has gone."""
        if not cwd or cwd == self.cwd:
            return
        make_directory(cwd)
        if self.kernel and await self.kernel.alive():
            await self.kernel.move(cwd)
        self.cwd = cwd

    async def execute(self, code: str, env: dict[str, str], cwd: str | None, send: Send, gone: asyncio.Event) -> None:
        """Runs code and sends what comes of it. Once the client is gone, the code is interrupted."""
        self.waiting.append(gone)
        async with self.turn:
            self.waiting.remove(gone)
            if gone.is_set():
                return
            try:
                await self.move(cwd)
                kernel = await self.running()
                await kernel.prepare(env)
                # A kernel can take longer to start than a client waits.
                if gone.is_set():
                    return
                if self.loss:
                    await send(events.output("stderr", f"sbx: this context has lost its variables, because {self.loss}\n"))
                self.loss, self.count = "", self.count + 1
                await send({"type": "number_of_executions", "execution_count": self.count})
                await self.follow(kernel, code, send, gone)
            except Died:
                if gone.is_set() and not self.loss:
                    self.loss = "its kernel had ended"
                await self.stop()
                why = "the kernel exited, ran out of memory or was restarted, so the context has lost its variables"
                await send(events.error("KernelDied", why))
            except Refusal as refusal:
                await send(events.error("KernelError", str(refusal)))

    async def follow(self, kernel: Kernel, code: str, send: Send, gone: asyncio.Event) -> None:
        began, shell_ended, interrupted_at = False, False, None
        async for message in kernel.run(code):
            # A kernel ignores an interrupt that comes before it has taken the code up.
            began = began or message is not None
            if message and message["msg_type"] == "sbx_shell_ended":
                shell_ended = True
            elif message and (event := events.of_message(message, self.language)):
                await send(event)
            if not gone.is_set() or not began:
                continue
            if interrupted_at is None:
                interrupted_at = time.monotonic()
                await kernel.interrupt()
            elif not all(other.is_set() for other in self.waiting) and time.monotonic() - interrupted_at > PATIENCE_SECONDS:
                self.loss = "earlier code went on after it was interrupted"
                await self.stop()
        if shell_ended:
            self.loss = "its shell had ended, at an exit or at a failure under set -e"
            await self.stop()


class Contexts:
    def __init__(self) -> None:
        self.home = Path.cwd()
        self.by_id: dict[str, Context] = {}
        self.defaults: dict[str, Context] = {}
        self.warm = asyncio.create_task(self.default("python").start(PRELOAD))
        # It starts at its first use: restored from a capture, it would repeat the same random numbers in every workspace.
        self.default("javascript")

    def all(self) -> list[Context]:
        return list(self.by_id.values())

    def find(self, context_id: str) -> Context:
        if context_id not in self.by_id:
            raise Refusal(404, f"there is no context {context_id!r:.60}")
        return self.by_id[context_id]

    def add(self, language: str, cwd: Path) -> Context:
        if len(self.by_id) >= MAX_CONTEXTS:
            raise Refusal(429, f"there are {MAX_CONTEXTS} contexts already: remove one")
        context = Context(language, str(cwd))
        self.by_id[context.id] = context
        return context

    def default(self, language: str | None) -> Context:
        name = languages.find(language).name
        if name not in self.defaults or self.defaults[name].removed:
            self.defaults[name] = self.add(name, self.home)
        return self.defaults[name]

    async def create(self, language: str | None, cwd: str | None) -> Context:
        context = self.add(languages.find(language).name, self.home / (cwd or ""))
        try:
            await context.start()
        except Refusal:
            self.by_id.pop(context.id, None)
            raise
        return context

    async def remove(self, context_id: str) -> None:
        context = self.find(context_id)
        del self.by_id[context_id]
        context.removed = True
        await context.stop()
        # Its kernel may have been starting.
        async with context.turn:
            await context.stop()
