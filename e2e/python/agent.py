"""Takes `sbx mcp` through a task, with the official client. Its arguments are the server's command."""

import urllib.parse
import urllib.request

from agent_client import Agent, drive


async def mend_a_bug(a: Agent) -> None:
    await a.call("create", name="work")
    assert await a.sh("work", "sh test.sh") == (1, "got 1\n")
    source = await a.call("read_file", workspace="work", path="add.sh")
    assert source == {"content": "echo $(($1 - $2))\n", "truncated": False}
    await a.call("snapshot", workspace="work", name="before")

    forks = await a.call("fork", workspace="work", name="try", count=2)
    for fork, operator in zip(forks["workspaces"], "*+", strict=True):
        await a.call("edit_file", workspace=fork["name"], path="add.sh", old_text="-", new_text=operator)
    assert [await a.sh(name, "sh test.sh") for name in ("try-1", "try-2")] == [(1, "got 6\n"), (0, "got 5\n")]
    await a.refused("exists nowhere else", "remove", workspace="try-1")
    await a.call("remove", workspace="try-1", force=True)

    await a.call("write_file", workspace="work", path="notes/crlf.txt", content="a\r\nb\r\nb\r\n")
    await a.refused("2 times", "edit_file", workspace="work", path="notes/crlf.txt", old_text="b", new_text="c")
    await a.call("edit_file", workspace="work", path="notes/crlf.txt", old_text="a\nb", new_text="x\ny")
    assert await a.sh("work", "cat notes/crlf.txt") == (0, "x\r\ny\r\nb\r\n")
    kept = (await a.call("restore", workspace="work", snapshot="before"))["kept"]["name"]
    await a.refused("does not exist", "read_file", workspace="work", path="notes/crlf.txt")
    await a.call("create", name="again", snapshot=kept, offline=True)
    assert await a.sh("again", "ls notes") == (0, "crlf.txt\n")
    await a.call("remove_snapshot", snapshot=kept)


async def show_a_server(a: Agent) -> None:
    server = """perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 8000, Listen => 5); exit if fork;
        while ($c = $s->accept) { while (<$c>) { last if /^\\r/ } print $c "HTTP/1.0 200 OK\\r\\n\\r\\nhello"; close $c }'"""
    assert await a.sh("work", server) == (0, "")
    url = urllib.parse.urlsplit((await a.call("preview_url", workspace="work", port=8000))["url"])
    if url.scheme == "https":
        return  # A cluster's address is not on loopback, and has tests of its own.
    token = urllib.parse.parse_qsl(url.query)[0][1]
    request = urllib.request.Request(f"http://127.0.0.1:{url.port}/", headers={"Host": url.netloc, "Sbx-Token": token})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as page:
        assert page.read() == b"hello"


async def meet_the_limits(a: Agent) -> None:
    flood = await a.call("exec", workspace="work", command="seq 200000 | tee long")
    assert flood["truncated"] and "bytes were cut" in flood["stdout"] and len(flood["stdout"]) < 40_000
    assert flood["stdout"].startswith("1\n") and flood["stdout"].endswith("\n200000\n")
    part = await a.call("read_file", workspace="work", path="long")
    assert part["truncated"] and part["next_offset"] == len(part["content"])
    assert (await a.call("exec", workspace="work", command="sleep 100", timeout_seconds=1))["timed_out"]

    seen = await a.call("list")
    assert {w["name"]: w["egress"] for w in seen["workspaces"]} == {
        "again": "none",
        "looser": "open",
        "try-2": "allow",
        "work": "allow",
    }
    assert [s["name"] for s in seen["snapshots"]] == ["before"]
    await a.refused("no workspace named", "exec", workspace="private", command="true")
    await a.refused("no workspace named", "remove", workspace="private", force=True)
    await a.refused("no snapshot named", "create", snapshot="private")
    await a.refused("another network policy", "exec", workspace="looser", command="true")
    for repo in ("/etc", "file:///etc", "git@example.test:a/b"):
        await a.refused("not an https URL", "create", repo=repo)
    await a.refused("the clone failed", "create", repo="https://denied.test/a")
    for option in ("egress", "secrets", "host_ports", "image", "trust"):
        await a.refused(option, "create", **{option: "open"})
    await a.refused("the limit is 6", "fork", workspace="work", count=3)


drive(mend_a_bug, show_a_server, meet_the_limits)
