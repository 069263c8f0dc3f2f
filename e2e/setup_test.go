package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

const devcontainerFile = ".devcontainer/devcontainer.json"

func capturedSetups(h *rig.Host) int {
	return len(slices.DeleteFunc(rig.JSON[api.Usage](h, "df").Items, func(item api.UsageItem) bool { return item.Kind != "setup" }))
}

func TestCapturedSetup(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "TOKEN=one")
	repo := h.Repo("app", map[string]string{devcontainerFile: `{
		"remoteEnv": {"FROM_HOST": "${localEnv:TOKEN}"},
		"postCreateCommand": "head -c 16 /dev/urandom | base64 >~/run; echo \"set up with <$FROM_HOST>\"; sleep 1000 >/dev/null & echo $! >~/pid",
		"postStartCommand": "hostname >>~/starts"
	}`})
	// run tells one run of the set-up from another.
	run := func(h *rig.Host, flags ...string) string {
		name := h.Sbx(append([]string{"create", "--repo", repo}, flags...)...)
		defer h.Sbx("rm", "--force", name)
		return h.Sh(name, "cat ~/run")
	}
	created := h.Try("create", "first", "--repo", repo)
	if created.Code != 0 || !strings.Contains(created.Stderr, "set up with <>") || !strings.Contains(h.Sbx("logs", "first"), "set up with <>") {
		t.Fatalf("the hook's output is missing from the log or from %s", created)
	}
	if audit := h.Sbx("audit", "first"); !strings.Contains(audit, "postStartCommand") || strings.Contains(audit, "hostname >>") {
		t.Errorf("want the hooks' names in the audit log, and not their commands:\n%s", audit)
	}
	first := h.Sh("first", "touch ~/private uncommitted; cat ~/run")

	h.Sbx("create", "second", "--repo", repo, "--label", "a=b", "--ttl", "1h", "--on-start", "touch ~/own")
	h.Expect("second", "cat ~/run ~/starts; ls ~; git status --short; kill -0 $(cat ~/pid)", first+"\nsecond\nown\npid\nrun\nstarts")
	const identity = "cat /etc/machine-id; head -c 8 /dev/urandom | base64"
	for mine := range strings.FieldsSeq(h.Sh("second", identity)) {
		if strings.Contains(h.Sh("first", identity), mine) {
			t.Errorf("both have %s", mine)
		}
	}
	h.Sbx("rm", "--force", "first")
	rig.Equal(t, "with another variable that nothing reads", run(h.With("TOKEN=two")), first)
	rig.Equal(t, "set-ups", capturedSetups(h), 1)

	seen := []string{first}
	differs := func(what, run string) {
		if slices.Contains(seen, run) {
			t.Errorf("%s was given another create's set-up", what)
		}
		seen = append(seen, run)
	}
	differs("--env", run(h, "--env", "A=1"))
	differs("--egress", run(h, "--egress", "none"))
	differs("--trust", run(h, "--trust"))
	rig.Equal(t, "with another variable under --trust", run(h.With("OTHER=1"), "--trust"), seen[3])
	differs("another localEnv", run(h.With("TOKEN=two"), "--trust"))
	differs("--fresh", run(h, "--fresh"))
	rig.Equal(t, "after --fresh", run(h), seen[5])
	withSecret := func(value string) string { return run(h.With("KEY="+value), "--secret", "KEY@example.com") }
	differs("--secret", withSecret("the first value"))
	rig.Equal(t, "with the same secret", withSecret("the first value"), seen[6])
	differs("another secret", withSecret("the second value"))
	withStored := func(value string) string {
		setSecret(h, "STORED", value)
		return run(h, "--secret", "STORED@example.com")
	}
	differs("a stored secret", withStored("the first value"))
	differs("a stored secret that has changed", withStored("the second value"))
	h.WriteFiles(repo, map[string]string{"untracked": "one"})
	differs("--dirty", run(h, "--dirty"))
	h.WriteFiles(repo, map[string]string{"untracked": "two"})
	differs("another dirty file", run(h, "--dirty"))
	h.Git(repo, "commit", "-q", "--allow-empty", "-m", "Second")
	differs("another commit", run(h))

	records, _ := filepath.Glob(filepath.Join(h.Home, "setups", "*", "machine", "machine.json"))
	for _, record := range records {
		rig.Must(t, os.Remove(record))
	}
	differs("a create after damage", run(h))

	h.Sbx("rm", "--force", "second")
	plain := h.Repo("plain", map[string]string{"file": "text"})
	before := capturedSetups(h)
	h.Sbx("create", "a", "--repo", plain)
	written := h.Sh("a", "stat -c %z file; rm file")
	h.Sbx("create", "b", "--repo", plain)
	h.Expect("b", "stat -c %z file", written)
	rig.Equal(t, "set-ups", capturedSetups(h), before+1)
}

func TestStartCommands(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	repo := h.Repo("app", map[string]string{devcontainerFile: `{
		"onCreateCommand": "echo create >>~/log", "postStartCommand": ["sh", "-c", "echo post >>~/log; ! test -e ~/break"]
	}`})
	h.Sbx("create", "w", "--repo", repo, "--on-start", "echo flag >>~/log; sleep 1000 & echo $! >~/pid")
	const check = "kill -0 $(cat ~/pid) && echo $(cat ~/log)"
	h.Sbx("pause", "w")
	h.Sbx("fork", "w", "child")
	h.Expect("w", check, "create post flag")
	h.Expect("child", check, "create post flag")
	h.Sbx("stop", "child")
	h.Expect("child", check, "create post flag post flag")

	h.Sh("child", "touch ~/break")
	h.Sbx("stop", "child")
	if r := h.Try("start", "child"); r.Code != 0 || !strings.Contains(r.Stderr, "postStartCommand failed with exit code 1") {
		t.Errorf("want a start that tells of the failure, got %s", r)
	}
	h.Expect("child", check, "create post flag post flag post flag")
	h.Sbx("rm", "--force", "child")

	h.Sbx("snapshot", "w", "ready")
	r := h.Try("create", "server", "--from", "ready", "--on-start", "echo $$ >~/pid; echo more >>~/log; while echo serving; do sleep 0.1; done")
	if r.Code != 0 || !strings.Contains(r.Stderr, "goes on in the background") {
		t.Fatalf("want a command that never ends left running, got %s", r)
	}
	h.Sbx("pause", "server")
	h.Expect("server", "sleep 0.3; "+check, "create post flag more")

	h.Refused(1, "exit code 4:\n    why", "create", "bad", "--on-start", "echo why; exit 4")
	h.Refused(2, "cannot be run", "create", "bad", "--on-start", " ")
}

func TestFailingHooks(t *testing.T) {
	h := rig.New(t)
	for i, c := range [][2]string{
		{`"echo why >&2; exit 3"`, "postCreateCommand failed with exit code 3:\n    why"},
		{`["absent", "a b"]`, "postCreateCommand failed with exit code 127:\n    sbx: absent: command not found"},
		{`{"slow": "sleep 1000", "tests": "seq 50; false"}`, "postCreateCommand \"tests\" failed with exit code 1:\n    39\n"},
	} {
		repo := h.Repo(fmt.Sprint("app", i), map[string]string{devcontainerFile: `{"postCreateCommand": ` + c[0] + `}`})
		h.Refused(1, c[1], "create", "w", "--repo", repo)
	}
	rig.Equal(t, "workspaces", h.States(), "")
	rig.Equal(t, "set-ups", capturedSetups(h), 0)

	repo := h.Repo("plain", map[string]string{"file": ""})
	h.Arm("setup-captured", "fail")
	if r := h.Try("create", "w", "--repo", repo); r.Code != 0 || !strings.Contains(r.Stderr, "the set-up was not kept") {
		t.Errorf("want a workspace in spite of the failed capture, got %s", r)
	}
	rig.Equal(t, "set-ups", capturedSetups(h), 0)
}

func TestRemoveDuringAHookThatNeverEnds(t *testing.T) {
	h := rig.New(t)
	marker := filepath.Join(h.Dir, "initializing")
	for name, c := range map[string]struct {
		file    string
		running func() bool
	}{
		"guest": {`{"postCreateCommand": "trap '' HUP TERM; echo sleeping; sleep 100000"}`, func() bool {
			return strings.Contains(h.Try("logs", "w").Stdout, "\nsleeping\n")
		}},
		"host": {fmt.Sprintf(`{"initializeCommand": "trap '' HUP TERM; touch '%s'; sleep 100000"}`, marker), func() bool {
			_, err := os.Stat(marker)
			return err == nil
		}},
	} {
		wait := h.Start(h.Command("create", "w", "--trust", "--repo", h.Repo(name, map[string]string{devcontainerFile: c.file})))
		h.Eventually("the hook runs", c.running)
		h.Sbx("rm", "w")
		if r := wait(); r.Code != 1 || !strings.Contains(r.Stderr, "w is being removed") {
			t.Errorf("%s: %s", name, r)
		}
		h.Eventually("only the daemon is left", func() bool { return len(h.Processes()) == 1 })
		for _, dir := range []string{"workspaces", "scratch", "pending", "setups"} {
			left, _ := os.ReadDir(filepath.Join(h.Home, dir))
			rig.Equal(t, "files in "+dir, len(left), 0)
		}
	}
	h.Sbx("create", "w")
}
