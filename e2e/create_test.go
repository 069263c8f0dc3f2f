package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/base/link"
	"sbx/internal/testkit/testcache"
	"sbx/pkg/api"
)

func TestCreatingUnderANameInUseErasesNothing(t *testing.T) {
	h := rig.New(t)
	repo := h.Repo("My_Repo.git", map[string]string{"file": "first\n"})
	h.Git(repo, "tag", "v1")
	h.Git(repo, "commit", "--allow-empty", "-qm", "Second")
	create := []string{"create", "a", "--repo", repo, "--ref", "v1"}

	// Neither has a daemon yet, so they race to start that too.
	one, other := h.Start(h.Command(create...)), h.Start(h.Command(create...))
	if a, b := one(), other(); a.Code+b.Code != 1 || !strings.Contains(a.Stderr+b.Stderr, "already a workspace named a") {
		t.Fatalf("one must win:\n%s\n%s", a, b)
	}
	h.Expect("a", "echo work >uncommitted; git rev-parse HEAD", h.Git(repo, "rev-parse", "v1"))
	h.Refused(1, "already a workspace named a", create...)
	h.Refused(1, "already a workspace named a", "fork", "a", "a")
	h.Sbx("create", "b-2")
	h.Refused(1, "already a workspace named b-2", "fork", "a", "b", "--count", "3")
	rig.Equal(t, "states", h.States(), "a=running b-2=running")
	h.Expect("a", "cat uncommitted", "work")

	rig.Equal(t, "a name from the repository", h.Sbx("create", "--repo", repo), "my-repo")
	rig.Equal(t, "the next", h.Sbx("create", "--repo", repo+"/"), "my-repo-2")
}

func TestBadInputLeavesNothing(t *testing.T) {
	h := rig.New(t)
	repo := h.Repo("r", map[string]string{"file": "x"})
	closed := httptest.NewServer(nil)
	closed.Close()
	h.WriteFiles(h.Dir, map[string]string{"bad.env": "A=1\nB=\"open\n", "bad.toml": "memroy = '1G'\n"})
	for _, c := range []struct {
		code           int
		cause, command string
	}{
		{2, "such as my-box", "create My_Box"},
		{2, "cannot name a workspace", "create ../x"},
		{2, "cannot name a workspace", "create " + strings.Repeat("a", 64)},
		{2, "`sbx snapshot ls` is a command", "create ls"},
		{2, "512M", "create a --memory 512"},
		{2, "too little", "create a --memory 1M"},
		{1, "more than the host's", "create a --memory 900T"},
		{2, "a disk of 9T", "create a --disk 9T"},
		{2, "999 CPUs", "create a --cpus 999"},
		{2, "--cpus", "create a --cpus 0"},
		{2, `no driver named "vbox"`, "create a --driver vbox"},
		{1, "nothing-like-it", "create a --template nothing-like-it"},
		{2, "--ref needs a repository", "create a --ref main"},
		{1, "no-such-ref", "create a --ref no-such-ref --repo " + repo},
		{1, "no-such-dir", "create a --repo ./no-such-dir"},
		{1, closed.Listener.Addr().String(), "create a --repo " + closed.URL + "/r.git"},
		{2, "bad.env, line 2", "create a --env-file bad.env"},
		{1, "missing.env", "create a --env-file missing.env"},
		{1, `no snapshot named "s"`, "create a --from s"},
		{1, `no snapshot named "s"`, "snapshot rm s"},
		{1, `no workspace named "a"`, "snapshot a"},
		{1, `no workspace named "a"`, "fork a"},
		{1, `no workspace named "a"`, "pause a"},
		{1, `no workspace named "a"`, "logs a"},
		{1, `no workspace named`, "rm .."},
		{2, "1 to 100", "fork a --count 101"},
		{2, "NAME is missing", "rm"},
		{2, "the second workspace to compare is missing\n  next: write `sbx diff A B`", "diff a"},
		{2, "unknown flag", "ls --wide"},
		{2, "unknown command", "craete"},
	} {
		t.Run(c.command, func(t *testing.T) { h.In(t).Refused(c.code, c.cause, strings.Fields(c.command)...) })
	}
	h.With("SBX_CONFIG=bad.toml").Refused(2, `no setting named "memroy"`, "create")
	h.With("SBX_MEMORY=lots").Refused(2, "$SBX_MEMORY", "create")
	rig.Equal(t, "states", h.States(), "")
	expectNoLeftovers(h)
}

func TestAMissingOrHangingQEMU(t *testing.T) {
	bin := t.TempDir()
	h := rig.New(t, "PATH="+bin, "SBX_DRIVER=qemu")
	h.Refused(1, "apt-get install qemu-system-x86", "create", "a")
	if r := h.Try("doctor"); r.Code != 1 || !strings.Contains(r.Stdout, "apt-get install qemu-system-x86") {
		t.Errorf("doctor: %s", r)
	}
	h.Sbx("daemon", "stop")

	// The real QEMU, with a kernel that is told to wait for ever before it starts the agent.
	script := fmt.Sprintf(`#!/bin/sh
for arg; do shift; set -- "$@" "$(printf %%s "$arg" | sed 's/rdinit=[^ ]*/root=\/dev\/none rootwait/')"; done
exec %s "$@"
`, rig.Need(t, "qemu-system-x86_64"))
	rig.Must(t, os.WriteFile(filepath.Join(bin, "qemu-system-x86_64"), []byte(script), 0o755))
	rig.New(t, "SBX_DRIVER=qemu").Sbx("create") // the kernel is fetched with the usual patience
	h = h.With("PATH="+bin+":"+os.Getenv("PATH"), "SBX_TIMEOUT_SCALE=0.03")
	r := h.Refused(1, "did not answer on the network within", "create", "a", "--memory", "302M")
	log := filepath.Join(h.Home, "failed-start.log")
	if text, _ := os.ReadFile(log); !strings.Contains(r.Stderr, log) || len(text) == 0 {
		t.Errorf("no log was named and kept: %s", r)
	}
	rig.Equal(t, "states", h.States(), "")
	expectNoLeftovers(h)
}

func TestLongPathsAndNames(t *testing.T) {
	home := filepath.Join(t.TempDir(), "with space, and comma")
	h := rig.NewAt(t, home+strings.Repeat("x", max(150-len(home), 0)))
	name := strings.Repeat("n", 63)
	h.Sbx("create", name)
	startCounter(h, name)
	shell := h.Terminal(h.Command("ssh", name))
	shell.Type("echo on-$(hostname); exit\n")
	shell.Await("on-" + name)
	rig.Equal(t, "exit code", shell.Wait(), 0)
	child := h.Sbx("fork", name)
	rig.Equal(t, "the fork's name", child, name[:61]+"-1")
	h.Sbx("snapshot", child)
	h.Sbx("pause", child)
	h.Sbx("resume", child)
	expectCount(h, child, 1)
	info, err := os.Stat(h.Home)
	rig.Must(t, err)
	rig.Equal(t, "the state directory's mode", info.Mode().Perm(), 0o700)
}

func TestPruningAndDeletingTheCacheLoseNothing(t *testing.T) {
	rig.New(t).Sbx("create") // so that the shared cache has the template
	cache := filepath.Join(t.TempDir(), "cache")
	rig.Must(t, os.Mkdir(cache, 0o700))
	shared := filepath.Join(string(testcache.Dir(t)), "templates")
	if exec.Command("cp", "-al", shared, cache).Run() != nil {
		rig.Must(t, exec.Command("cp", "-a", shared, cache).Run())
	}
	h := rig.New(t, "SBX_CACHE="+cache)
	h.Sbx("create", "a")
	h.Sh("a", "echo kept >file")
	startCounter(h, "a")
	h.Sbx("snapshot", "a", "s")
	h.Sbx("pause", "a")

	h.Sbx("prune")
	for _, item := range rig.JSON[api.Usage](h, "df").Items {
		if item.Kind != "workspace" && item.Kind != "snapshot" {
			t.Errorf("prune left %+v", item)
		}
	}
	rig.Must(t, os.RemoveAll(cache))
	expectCount(h, "a", 1)
	h.Sbx("stop", "a")
	h.Sbx("create", "b", "--from", "s")
	for _, name := range []string{"a", "b"} {
		h.Expect(name, "cat file", "kept")
	}
}

func TestAWorkspaceCannotReachTheHostOrAnother(t *testing.T) {
	var reached atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	defer server.Close()
	_, port, _ := strings.Cut(server.Listener.Addr().String(), ":")
	h := rig.New(t, "HOST_ONLY=secret")
	h.WriteFiles(h.Dir, map[string]string{"host-file": "secret"})
	h.Sbx("create", "a")
	h.Sbx("create", "b")
	h.Sh("b", `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => `+port+`, Listen => 9) or die; fork and exit; close STDOUT; close STDERR;
		while ($c = $s->accept) { while (<$c>) { last if /^\r$/ } print $c "HTTP/1.0 200 OK\r\n\r\nb"; close $c }'`)
	fetch := func(host string) string {
		return fmt.Sprintf("curl -s --noproxy '*' -m 30 http://%s:%s/ || echo refused $?", host, port)
	}
	h.Expect("b", fetch(link.GuestIP.String()), "b")
	for _, host := range []string{"127.0.0.1", link.GatewayIP.String(), link.GuestIP.String()} {
		h.Expect("a", fetch(host), "refused 7")
	}
	h.Expect("a", fmt.Sprintf("sudo test ! -e %q; sudo test ! -e %q; sudo sh -c 'cat /proc/[0-9]*/environ' 2>/dev/null | grep -ac HOST_ONLY || true",
		filepath.Join(h.Dir, "host-file"), filepath.Join(h.Home, "daemon.sock")), "0")
	rig.Equal(t, "the host's server was reached", reached.Load(), false)
}
