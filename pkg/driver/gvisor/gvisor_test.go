package gvisor

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/sys/durable"
	"sbx/internal/testkit/testcache"
	"sbx/pkg/driver/internal/conformance"
	"sbx/templates"
)

func TestMain(m *testing.M) {
	Main()
	conformance.Main(m)
}

func TestConformance(t *testing.T) { conformance.Run(t, conformance.Config{New: New}) }

// TestAsAnOrdinaryUser runs tests again as a user who has no subordinate IDs and no cgroups.
func TestAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests already run as an ordinary user; NOT TESTED: as root")
	}
	const user = 54321
	img, err := templates.Get(t.Context(), testcache.Dir(t), templates.Default)
	must(t, err)
	home, err := os.MkdirTemp("", "sbx-user")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	program, built := filepath.Join(home, "test"), filepath.Dir(img.Tar)
	template := filepath.Join(home, "templates", filepath.Base(built))
	must(t, durable.Copy("/proc/self/exe", program), os.Chmod(program, 0o755), os.Mkdir(filepath.Dir(template), 0o700), os.CopyFS(template, os.DirFS(built)))
	must(t, exec.Command("chown", "-R", fmt.Sprint(user), home).Run())
	cmd := exec.CommandContext(t.Context(), program, "-test.v", "-test.run=TestConformance|TestDisk|TestLimits|TestTheSandboxIsConfined")
	cmd.Dir, cmd.Env = home, append(os.Environ(), "HOME="+home, "TMPDIR="+home, "SBX_TEST_CACHE="+home)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: TestConformance ")) {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestAFailedProbeNamesTheSetting(t *testing.T) {
	for setting, want := range map[string]string{"user.max_user_namespaces": "sysctl user.max_user_namespaces=", "": "seccomp=unconfined"} {
		p := problem.From(diagnose(syscall.ENOSPC, func(name string) string { return map[string]string{setting: "0"}[name] }))
		if p.Code != problem.Unavailable || !strings.Contains(p.Hint, want) {
			t.Errorf("with %q at 0: %s, %s, %s", setting, p.Code, p.Message, p.Hint)
		}
	}
}
