"""Tries run_code and the desktop's tools on stand-ins, since the real templates take long to build."""

import base64
import json
import struct
import zlib

from agent_client import Agent, drive, images_of, text_of


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


HEADER = chunk(b"IHDR", struct.pack(">IIBBBBB", 3, 2, 8, 0, 0, 0, 0))
PNG = b"\x89PNG\r\n\x1a\n" + HEADER + chunk(b"IDAT", zlib.compress(bytes(8))) + chunk(b"IEND", b"")
ENCODED = base64.b64encode(PNG).decode()

# It answers with the code itself, and then waits for the client to go.
INTERPRETER = r"""use IO::Socket::INET; use JSON::PP; $| = 1;
$server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:49999", Listen => 5) or die;
print "ready\n";
while ($c = $server->accept) {
    while (<$c>) { $size = $1 if /^Content-Length: (\d+)/; last if /^\r/ }
    read $c, $body, $size;
    $asked = decode_json $body;
    print $c $asked->{language} eq "python" ? "HTTP/1.0 200 OK\r\n\r\n$asked->{code}" : "HTTP/1.0 400 Bad\r\n\r\nno such kernel";
    $asked->{env_vars}{STAY} and read($c, $body, 1) == 0 and print "interrupted\n";
    close $c;
}
"""


def answer(*events: dict[str, str], end: bool = True) -> str:
    return "".join(json.dumps(event) + "\n" for event in [*events, *[{"type": "end_of_execution"}] * end])


async def run_code(a: Agent) -> None:
    await a.call("create", name="w")
    await a.refused("template code-interpreter-v1", "run_code", workspace="w", code="1")
    await a.call("write_file", workspace="w", path="server.pl", content=INTERPRETER)
    server = await a.call("start_job", workspace="w", command="perl server.pl", until="ready", wait_seconds=600)
    assert server["found"], server

    hello, chart = {"type": "stdout", "text": "hello\n"}, {"type": "result", "text": "<Figure>", "png": ENCODED}
    error = {"type": "error", "name": "KeyError", "value": "'a'", "traceback": "line 1\nKeyError: 'a'"}
    result = await a.result("run_code", workspace="w", code=answer({"type": "new"}, hello, chart, error))
    assert text_of(result) == "hello\n[result]\n<Figure>\n[error]\nline 1\nKeyError: 'a'", result
    assert images_of(result) == [("image/png", PNG)] and result.structured_content["error"]["name"] == "KeyError"
    many = await a.result("run_code", workspace="w", code=answer(*[chart] * 10, {"type": "result", "text": "x\n" * 50_000}))
    assert len(images_of(many)) == 8 and "2 of the images are left out" in text_of(many)
    assert await a.sh("w", f"grep -c x {many.structured_content['result_file']}") == (0, "50000\n")

    slow = await a.call("run_code", workspace="w", code=answer(hello, end=False), env={"STAY": "1"}, timeout_seconds=2)
    assert slow["timed_out"] and slow["stdout"] == "hello\n", slow
    assert (await a.call("poll_job", workspace="w", job=server["job"], until="interrupted"))["found"]
    await a.refused("broke off", "run_code", workspace="w", code=answer(hello, end=False))
    await a.refused("no such kernel", "run_code", workspace="w", code="1", language="cobol")


async def use_the_desktop(a: Agent) -> None:
    await a.refused("template desktop", "screenshot", workspace="w")
    programs = {
        "scrot": 'for last; do :; done; cp ~/screen.png "$last"',
        "xdotool": 'if [ "$1" = getdisplaygeometry ]; then echo 800 600; else echo "$*" >>~/input; fi',
    }
    for name, script in programs.items():
        install = f"sudo tee /usr/local/bin/{name} && sudo chmod +x /usr/local/bin/{name}"
        await a.call("exec", workspace="w", command=install, stdin=f"#!/bin/sh\n{script}\n")
    await a.sh("w", f"echo {ENCODED} | base64 -d >~/screen.png")
    screen = await a.result("screenshot", workspace="w")
    assert images_of(screen) == [("image/png", PNG)] and screen.structured_content == {"width": 3, "height": 2}
    assert images_of(await a.result("read_file", workspace="w", path="~/screen.png")) == [("image/png", PNG)]

    await a.call("click", workspace="w", x=10, y=20, button="right", count=2)
    await a.call("scroll", workspace="w", x=0, y=5, direction="down")
    await a.call("type", workspace="w", text="-é $(id) 'a'")
    await a.call("key", workspace="w", keys="ctrl+enter")
    await a.refused("800 by 600", "click", workspace="w", x=800, y=0)
    await a.refused("up, down, left or right", "scroll", workspace="w", x=0, y=0, direction="in")
    click, scroll, typed, key = (await a.sh("w", "cat ~/input"))[1].splitlines()
    assert "10 20 click --repeat 2" in click and click.endswith(" 3"), click
    assert "0 5 click --repeat 3" in scroll and scroll.endswith(" 5"), scroll
    assert typed.endswith(" -é $(id) 'a'") and key.endswith(" ctrl+Return"), (typed, key)


drive(run_code, use_the_desktop)
