"""Turns Jupyter's messages into the lines that the SDKs read."""

import ast
import math
import re
import time
import warnings
from typing import Any

Event = dict[str, Any]

FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "application/vnd.sbx.data+json": "data",
    "application/vnd.sbx.chart+json": "chart",
}
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def output(stream: str, text: str) -> Event:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def error(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def of_message(message: dict[str, Any], language: str) -> Event | None:
    kind, content = message["msg_type"], message["content"]
    if kind == "stream" and content["text"]:
        return output("stderr" if content["name"] == "stderr" else "stdout", content["text"])
    if kind == "error" and language == "bash":
        return error("ExitCode", str(content["evalue"]))
    if kind == "error":
        return error(content["ename"], content["evalue"], COLOURS.sub("", "\n".join(content["traceback"])))
    if kind in ("execute_result", "display_data", "update_display_data") and content["data"]:
        return result(content["data"], kind == "execute_result")
    return None


def result(bundle: dict[str, Any], is_main: bool) -> Event:
    event: Event = {"type": "result", "is_main_result": is_main}
    for media_type, value in bundle.items():
        if media_type in FIELDS:
            event[FIELDS[media_type]] = finite(value)
        else:
            event.setdefault("extra", {})[media_type] = finite(value)
    if is_main and isinstance(event.get("text"), str):
        event["text"] = unquoted(event["text"])
    return event


def unquoted(text: str) -> str:
    """Gives the string that text is the literal of, as the SDKs' callers expect, or else text."""
    if text[:1] not in ("'", '"') or text[-1] != text[0]:
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    return value if isinstance(value, str) else text


def finite(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, list):
        return [finite(item) for item in value]
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    return value
