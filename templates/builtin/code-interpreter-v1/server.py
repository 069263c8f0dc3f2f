"""The HTTP server that E2B's interpreter SDKs talk to."""

import asyncio
import json
import logging
from typing import Any

from contexts import Context, Contexts
from events import Event
from refusal import Refusal
from tornado.httpserver import HTTPServer
from tornado.iostream import StreamClosedError
from tornado.web import Application, HTTPError, RequestHandler

PORT = 49999
MAX_BODY_BYTES = 64 << 20


class Handler(RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def body(self) -> dict[str, Any]:
        # A web page cannot send this type to another site without asking first.
        if not self.request.headers.get("Content-Type", "").startswith("application/json"):
            raise Refusal(415, "the body must have the type application/json")
        try:
            body = json.loads(self.request.body or "{}")
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"the body is not JSON: {error}") from None
        if not isinstance(body, dict):
            raise Refusal(400, "the body must be a JSON object")
        return body

    def reply(self, value: object, status: int = 200) -> None:
        self.set_status(status)
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(value))

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, Refusal):
            self.set_status(error.status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(str(error or status_code).encode(errors="replace"))

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if not isinstance(value, Refusal | HTTPError):
            super().log_exception(typ, value, tb)


def text_field(body: dict[str, Any], name: str) -> str | None:
    value = body.get(name)
    if value is not None and not isinstance(value, str):
        raise Refusal(400, f"{name} must be a string")
    return value


def variables(body: dict[str, Any]) -> dict[str, str]:
    env = body.get("env_vars") or {}
    if not isinstance(env, dict):
        raise Refusal(400, "env_vars must be an object")
    for name, value in env.items():
        if not name or "=" in name or not isinstance(value, str) or "\0" in name + value:
            raise Refusal(400, f"the variable {name!r:.60} needs a name without =, and a string without NUL")
    return env


class Health(Handler):
    async def get(self) -> None:
        await self.contexts.warm
        self.reply("OK")


class Execute(Handler):
    def prepare(self) -> None:
        self.gone = asyncio.Event()

    def on_connection_close(self) -> None:
        self.gone.set()

    async def post(self) -> None:
        body = self.body()
        code, env, cwd = text_field(body, "code"), variables(body), text_field(body, "cwd")
        if code is None:
            raise Refusal(400, "the request has no code")
        context = self.choose(text_field(body, "context_id"), text_field(body, "language"))
        self.set_header("Content-Type", "application/x-ndjson")
        self.flush()
        await context.execute(code, env, cwd and str(self.contexts.home / cwd), self.send, self.gone)
        await self.send({"type": "end_of_execution"})

    def choose(self, context_id: str | None, language: str | None) -> Context:
        if context_id and language:
            raise Refusal(400, "give a context or a language, and not both")
        return self.contexts.find(context_id) if context_id else self.contexts.default(language)

    async def send(self, event: Event) -> None:
        if self.gone.is_set():
            return
        self.write(json.dumps(event) + "\n")
        try:
            await self.flush()
        except StreamClosedError:
            self.gone.set()


class AllContexts(Handler):
    def get(self) -> None:
        self.reply([context.describe() for context in self.contexts.all()])

    async def post(self) -> None:
        body = self.body()
        context = await self.contexts.create(text_field(body, "language"), text_field(body, "cwd"))
        self.reply(context.describe())


class OneContext(Handler):
    async def delete(self, context_id: str) -> None:
        await self.contexts.remove(context_id)


class Control(Handler):
    async def post(self, context_id: str, verb: str) -> None:
        context = self.contexts.find(context_id)
        await (context.restart() if verb == "restart" else context.interrupt())


async def main() -> None:
    logging.getLogger("tornado.access").disabled = True
    shared = {"contexts": Contexts()}
    application = Application(
        [
            ("/health", Health, shared),
            ("/execute", Execute, shared),
            ("/contexts", AllContexts, shared),
            ("/contexts/([^/]+)", OneContext, shared),
            ("/contexts/([^/]+)/(restart|interrupt)", Control, shared),
        ]
    )
    HTTPServer(application, max_body_size=MAX_BODY_BYTES).listen(PORT, "127.0.0.1")
    # If the default kernel cannot start, the template is broken, and its start command should say so.
    await shared["contexts"].warm
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
