package e2e

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func TestPassingOverADriverIsSaidOnce(t *testing.T) {
	t.Parallel()
	const note = "passing over firecracker"
	h := rig.New(t, "SBX_DRIVER=auto", "SBX_FIRECRACKER="+filepath.Join(t.TempDir(), "absent"))
	// The driver is chosen before the template is looked for, so no guest is needed.
	said := h.Try("create", "-q", "--template", "absent").Stderr + h.Try("run", "-q", "--template", "absent", "--", "true").Stderr
	rig.Equal(t, "notes in "+said, strings.Count(said, note), 0)
	said = h.Try("create", "--template", "absent").Stderr
	rig.Equal(t, "notes in "+said, strings.Count(said, note), 1)
	h.Sbx("daemon", "stop")
	said = h.Try("create", "--template", "absent").Stderr + h.Try("run", "--template", "absent", "--", "true").Stderr + h.Try("template", "ls").Stderr
	rig.Equal(t, "notes in "+said, strings.Count(said, note), 0)
	doctor := h.Try("doctor")
	rig.Equal(t, "notes in "+doctor.String(), strings.Count(doctor.Stdout+doctor.Stderr, note), 1)
}

func TestAProxyThatRefusesTheAPIIsNamed(t *testing.T) {
	t.Parallel()
	proxy := httptest.NewServer(http.NotFoundHandler())
	defer proxy.Close()
	h := rig.New(t).With("HTTPS_PROXY="+proxy.URL, "NO_PROXY=other.test", "SBX_HOST=https://sbx.test:8443", "SBX_TOKEN=any")
	h.Refused(1, "through the proxy "+proxy.Listener.Addr().String()+": Not Found", "ls")
}

func TestQuietLeavesResultsAndErrors(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	repo := h.Repo("app", map[string]string{"Dockerfile": "FROM sbx/base\nRUN echo noise\n"})
	h.WriteFiles(repo, map[string]string{"uncommitted": "is worth a note"})
	for _, c := range [][]string{
		{"a\n", "create", "a", "-q", "--repo", repo},
		{"b\n", "fork", "a", "b", "--quiet"},
		{"[1] hi\n", "run", "-q", "--repo", repo, "--dirty=false", "--count", "1", "--", "echo", "hi"},
		{"quiet-test\n", "template", "build", "-q", "--no-cache", "quiet-test", repo},
	} {
		if r := h.Try(c[1:]...); r.Code != 0 || r.Stdout != c[0] || r.Stderr != "" {
			t.Error(r)
		}
	}
	h.Sbx("template", "rm", "quiet-test")
	h.Refused(1, "already a workspace", "create", "a", "-q")
	if r := h.Try("run", "-q", "--count", "1", "--", "false"); r.Code != 1 || !strings.Contains(r.Stderr, "run 1: exit code 1") {
		t.Error(r)
	}
}

func TestListingsShowThePresentBranch(t *testing.T) {
	t.Parallel()
	// A fork and a snapshot wait only briefly for git, which a busy host could exceed.
	h := rig.New(t, "SBX_TIMEOUT_SCALE=10")
	h.Sbx("create", "a", "--repo", h.Repo("app", map[string]string{"README": "one\n"}))
	h.Sh("a", "git checkout -qb side; echo two >>README")
	h.Sbx("fork", "a", "b")
	b := h.Info("b")
	rig.Equal(t, "ref, branch and summary", b.Ref+", "+b.Branch+", "+b.Head(), "main, side, side *1")
	if info := strings.Join(strings.Fields(h.Sbx("info", "b")), " "); !strings.Contains(info, "branch side *1 first ref main") {
		t.Error(info)
	}
	h.Sh("a", "git checkout -qb third")
	s := rig.JSON[api.Snapshot](h, "snapshot", "a", "s")
	rig.Equal(t, "ref and branch", s.Ref+", "+s.Branch, "main, third")
	if list := h.Sbx("snapshot", "ls"); !strings.HasSuffix(list, " third") {
		t.Error(list)
	}
	rig.Equal(t, "branch from the snapshot", rig.JSON[api.Workspace](h, "create", "c", "--from", "s").Branch, "third")
	h.Eventually("c has asked its own git", func() bool { return h.Info("c").Head() == "third *1" })
	rig.Equal(t, "branch after a restore", rig.JSON[api.Restored](h, "snapshot", "restore", "b", "s").Workspace.Branch, "third")
}
