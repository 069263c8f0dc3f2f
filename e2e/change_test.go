package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func TestSet(t *testing.T) {
	t.Parallel()
	h := withSSH(rig.New(t))
	h.WriteFiles(h.Dir, map[string]string{"user/.config/sbx/config.toml": "[personal]\non-start = ['true']\n"})
	h.Sbx("create", "api", "-e", "KEPT=1", "-e", "GONE=1", "-l", "old=1", "--on-start", "echo first >>~/boots")
	before := h.cat("sbx-api")
	h.WriteFiles(h.Dir, map[string]string{"env": "\ufeff# a comment\r\nFILE='a b'\r\n"})
	const second = `echo "second $NEW" >>~/boots`
	h.Sbx("set", "api", "-e", "NEW=$HOME's", "--env-file", "env", "--unset-env", "GONE", "-l", "team=web", "--unset-label", "old", "--on-start", second)
	const show = `echo "$KEPT ${GONE-unset} $NEW $FILE"`
	h.Expect("api", show, "1 unset $HOME's a b")
	h.prints("1 unset $HOME's a b", "sbx-api", show)
	before.echoes("after a change")
	h.Expect("api", "cat ~/boots; rm ~/boots", "first\nsecond $HOME's")
	rig.Equal(t, "by label", h.Sbx("ls", "-q", "--label", "team=web"), "api")
	if said := h.Sbx("set", "api") + h.Sbx("info", "api") + h.Sbx("audit", "api"); !strings.Contains(said, "FILE") || strings.Contains(said, "a b") {
		t.Errorf("want the names of variables, and no values:\n%s", said)
	}
	h.Refused(1, "no variable", "set", "api", "--unset-env", "GONE", "-l", "with=it")
	h.Refused(2, "has no value", "set", "api", "-e", "NOT_SET_ANYWHERE")
	if r := h.Try("set", "api", "--on-start", "exit 3"); r.Code != 0 || !strings.Contains(r.Stderr, "exit code 3") {
		t.Errorf("want a note of the failure from %s", r)
	}

	// A fork of the running guest has it all, and a change wakes nothing.
	h.Sbx("set", "api", "--unset-on-start", "exit 3", "--unset-on-start", "true", "--unset-on-start", "echo first >>~/boots")
	h.Sbx("fork", "api", "copy")
	rig.Equal(t, "the fork's", fmt.Sprint(rig.JSON[api.WorkspaceSettings](h.Host, "set", "copy")), "{[FILE KEPT NEW] map[team:web] ["+second+"]}")
	h.Sbx("pause", "api")
	h.Sbx("stop", "copy")
	for _, name := range []string{"api", "copy"} {
		h.Sbx("set", name, "-e", "NEW=asleep", "--on-start", "echo third >>~/boots")
	}
	rig.Equal(t, "the states", h.States(), "api=paused copy=stopped")
	h.Expect("api", "echo $NEW; test ! -e ~/boots", "asleep")
	h.Expect("copy", "cat ~/boots", "second asleep\nthird")
}

func TestRename(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "TOKEN=a-long-secret")
	h.Sbx("volume", "create", "data")
	repo := h.Repo("app", map[string]string{"README": "hello\n"})
	h.Sbx("create", "old", "--repo", repo, "--push", "all", "--volume", "data:/data", "--ttl", "1h", "--secret", "TOKEN@example.com")
	installProbe(h, "old", "echo tcp4 127.0.0.1:7001", "web tcp4 127.0.0.1:7002")
	h.Sh("old", "echo unsynced >/data/file")
	h.Sbx("fork", "old", "child", "--paused")
	h.Sbx("snapshot", "old", "kept", "--disk-only")
	h.Output(h.Tool(rig.Need(t, "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", "key"))
	h.Sbx("key", "add", "key.pub", "--workspace", "old")
	forward := rig.JSON[[]api.Forward](h, "forward", "old", "0:7001", "--background")[0]
	before, preview, ports := h.Info("old"), h.Sbx("url", "old", "7002"), h.Sbx("ports", "old")
	const identity = `cat /etc/machine-id /data/file; echo "$TOKEN"`
	was := h.Sh("old", identity)
	open := converse(h, h.Command("exec", "old", "--", "cat"))
	open.echoes("before")

	h.Refused(1, "already a workspace named child", "rename", "old", "child")
	h.Refused(2, "such as new-one", "rename", "old", "New_One")
	open.echoes("after refusals")
	rig.Equal(t, "the output", h.Sbx("rename", "old", "new"), "new")
	if r := open.wait(); !strings.Contains(r.Stderr, "connect to new") {
		t.Errorf("a session was not told the new name: %s", r)
	}
	h.Refused(1, "it is now named new", "info", "old")

	check := func(name string) {
		rig.Equal(t, "the preview", fetch(t, new(http.Client), preview)[:3], "200")
		expectEchoAt(t, "tcp", forward.Address)
		rig.Equal(t, "the processes", h.Sbx("ports", name), ports)
		h.Expect(name, identity, was)
		h.Expect(name, "uname -n; cat /etc/hostname; git push -q origin HEAD:refs/heads/"+name, name+"\n"+name)
		rig.Equal(t, "the expiry", *h.Info(name).ExpiresAt, *before.ExpiresAt)
		rig.Equal(t, "what has the name", fmt.Sprint([]string{
			h.Info("child").Parent, rig.JSON[[]api.Snapshot](h, "snapshot", "ls")[0].Workspace, rig.JSON[[]api.Volume](h, "volume", "ls")[0].Workspace,
			rig.JSON[[]api.Key](h, "key", "ls")[0].Workspaces[0], rig.JSON[[]api.Forward](h, "forward", "--list")[0].Workspace,
		}), "["+strings.Repeat(name+" ", 4)+name+"]")
		expectAudited(h, name, "echo unsynced", `"event":"renamed","target":"`+name)
	}
	rig.Equal(t, "the states", h.States(), "child=paused new=running")
	check("new")

	// A kill just after the commit, and then another workspace under the first name.
	h.Arm("renamed", "kill")
	h.Try("rename", "new", "newer")
	rig.Equal(t, "after a kill", h.States(), "child=paused newer=paused")
	h.Sbx("create", "old")
	check("newer")

	// Its timer goes off under the new name.
	h.Sbx("pause", "old")
	h.Sbx("ttl", "old", "--ttl", "2s", "--on-expire", "delete")
	h.Try("rename", "old", "brief") // on a slow host it may have gone already
	h.Eventually("it expires", func() bool { return h.States() == "child=paused newer=running" })
}

func TestRunCopiesGlobsOut(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	r := h.Try("run", "--out", "p/**/*.xml:reports", "--out", "x[1]:literal", "--out", "*.none:none", "--out", "~/x?:.", "--",
		"sh", "-c", "mkdir -p p/a/b; echo home >~/x2; for f in p/r.xml p/a/b/r.xml p/a/r.txt 'x[1]' x1; do echo \"$f\" >\"$f\"; done")
	if r.Code != 125 || !strings.Contains(r.Stderr, "nothing matches") {
		t.Errorf("want the pattern without a match named by %s", r)
	}
	rig.Equal(t, "the copies", h.Output(h.Tool("sh", "-c", "grep -r . literal reports x* | sort")),
		"literal:x[1]\nreports/a/b/r.xml:p/a/b/r.xml\nreports/r.xml:p/r.xml\nx2:home")
}

func TestAComposeStackIsChangedAndFollowed(t *testing.T) {
	t.Parallel()
	rig.Long(t)
	h := rig.New(t, "DOCKER_CONFIG=")
	img := serverImage(h)
	repo := h.Repo("shop", map[string]string{"compose.yaml": fmt.Sprintf("services:\n  db: {image: %q}\n  web: {image: %[1]q, ports: ['27080:80']}\n", img)})
	h.Sbx("create", "old", "--compose", repo, "--image", img, "--trust")
	forwards := rig.JSON[[]api.Forward](h, "forward", "old", "--auto", "--background")
	h.Sbx("set", "old", "--env", "MARK=set")
	h.Sbx("rename", "old", "new")
	rig.Equal(t, "only the published port", forwardsOf(h), "new:27080")
	rig.Equal(t, "the page", fetch(t, new(http.Client), "http://"+forwards[0].Address), "200 image\n")
	h.Expect("new", "echo $MARK; uname -n; wget -qO- db", "set\nnew\nimage")
	rig.Equal(t, "in a service", inService(h, "new", "web", "wget -qO- db"), "image")

	job := h.Sbx("exec", "new", "--service", "db", "-d", "--", "sh", "-c", "sleep 1001 & hostname; wait")
	h.Eventually("a job runs in the service", func() bool { return h.Sbx("logs", "new", "--job", job) == "db" })
	h.Sbx("kill", "new", job)
	rig.Equal(t, "what is left of it", inService(h, "new", "db", "cat /proc/[0-9]*/cmdline | grep -c 'sleep.100[1]' || true"), "0")
}
