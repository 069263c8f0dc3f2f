// Package rig runs the real sbx binary for tests, as a user would.
package rig

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sbx/internal/base/timeouts"
	"sbx/internal/testkit/testcache"
)

// Main is the TestMain of the end-to-end tests. It builds sbx the plain way,
// unless $SBX_TEST_BINARY names one to test.
func Main(m *testing.M) int {
	if os.Getenv("SBX_TEST_BINARY") != "" {
		return m.Run()
	}
	dir, err := os.MkdirTemp("", "sbx-e2e")
	if err == nil {
		defer os.RemoveAll(dir)
		err = os.Chmod(dir, 0o755) // some tests run it as another user
	}
	if err == nil {
		err = Build(filepath.Join(dir, "sbx"))
	}
	if err == nil {
		err = os.Setenv("SBX_TEST_BINARY", filepath.Join(dir, "sbx"))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return m.Run()
}

// Build compiles sbx to path, with more variables in the go command's environment.
func Build(path string, env ...string) error {
	cmd := exec.Command("go", "build", "-o", path, "sbx/cmd/sbx")
	cmd.Env = append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return nil
}

// Binary is the sbx under test.
func Binary() string { return os.Getenv("SBX_TEST_BINARY") }

// Long skips a test that is too slow for every run.
func Long(t testing.TB) {
	t.Helper()
	if Effort(true, false) {
		t.Skip("NOT TESTED: this is slow; `make test-long` runs it")
	}
}

// Effort chooses between what every run does and what a long one does.
func Effort[T any](usual, long T) T {
	if os.Getenv("SBX_TEST_LONG") != "" {
		return long
	}
	return usual
}

// Need gives the path of a program that a test uses. Its absence fails the
// test under CI, which installs everything, and skips it elsewhere.
func Need(t testing.TB, program string) string {
	t.Helper()
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed", program)
	}
	t.Skipf("NOT TESTED: %s is not installed", program)
	return ""
}

// Python gives a program of the environment that scripts/test makes from e2e/python/requirements.txt.
func Python(t testing.TB, program string) string {
	t.Helper()
	return Need(t, Absolute(t, "..", "bin", "python", "bin", program))
}

// A Host is a state directory of its own, with the shared test cache. At the
// end of the test it removes everything, and fails if a process is left.
type Host struct {
	T testing.TB
	// Dir is scratch space, and the working directory of commands. It holds the user's $HOME.
	Dir  string
	Home string
	// Program is the sbx that is run.
	Program string
	// Env is the environment of commands. The daemon keeps that of the first.
	Env []string
}

// New makes a host, with more NAME=VALUE variables. It uses the driver in
// $SBX_TEST_DRIVER, or else the one that sbx picks.
func New(t testing.TB, env ...string) *Host {
	t.Helper()
	return NewAt(t, "", env...)
}

// NewAt is New with the state directory at home.
func NewAt(t testing.TB, home string, env ...string) *Host {
	t.Helper()
	dir := t.TempDir()
	h := &Host{T: t, Dir: dir, Home: cmp.Or(home, filepath.Join(dir, "state")), Program: Binary()}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		personal := strings.HasPrefix(name, "SBX_") || strings.HasPrefix(name, "XDG_") || name == "SSH_AUTH_SOCK"
		if !personal || name == "SBX_TIMEOUT_SCALE" || name == "SBX_FIRECRACKER" || name == "SBX_TEST_KERNEL_ARGS" || strings.HasSuffix(name, "_MIRROR") {
			h.Env = append(h.Env, entry)
		}
	}
	for _, sub := range []string{"user", "faults"} {
		Must(t, os.Mkdir(filepath.Join(dir, sub), 0o700))
	}
	h.Env = append(h.Env, "HOME="+filepath.Join(dir, "user"), "SBX_HOME="+h.Home, "SBX_CACHE="+string(testcache.Dir(t)),
		"SBX_FAULTS="+filepath.Join(dir, "faults"), "SBX_DRIVER="+os.Getenv("SBX_TEST_DRIVER"),
		"SBX_POOL=0") // so that a test can account for every process
	h.Env = append(h.Env, env...)
	t.Cleanup(h.close)
	return h
}

// In gives the same host for use in a subtest.
func (h *Host) In(t testing.TB) *Host {
	sub := *h
	sub.T = t
	return &sub
}

// With gives the same host with more variables for its commands.
func (h *Host) With(env ...string) *Host {
	sub := *h
	sub.Env = append(h.Env[:len(h.Env):len(h.Env)], env...)
	return &sub
}

func (h *Host) close() {
	Must(h.T, os.RemoveAll(filepath.Join(h.Dir, "faults")))
	if _, err := os.Stat(filepath.Join(h.Home, "daemon.lock")); err != nil {
		return
	}
	for _, name := range strings.Fields(h.Try("ls", "-q").Stdout) {
		if h.T.Failed() {
			h.T.Logf("log of %s:\n%s", name, tail(h.Try("logs", name).Stdout))
		}
		if r := h.Try("rm", "--force", name); r.Code != 0 {
			h.T.Errorf("clean up: %s", r)
		}
	}
	if snapshots := strings.Fields(h.Try("snapshot", "ls", "-q").Stdout); len(snapshots) > 0 {
		h.Try(append([]string{"snapshot", "rm"}, snapshots...)...)
	}
	h.Try("daemon", "stop")
	for _, log := range []string{"daemon.log", "daemon-crash.log", "failed-start.log"} {
		text, _ := os.ReadFile(filepath.Join(h.Home, log))
		if raced := strings.Contains(string(text), "DATA RACE"); len(text) > 0 && (h.T.Failed() || raced) {
			h.T.Errorf("%s:\n%s", log, tail(string(text)))
		}
	}
	h.Eventually("every process has gone", func() bool { return len(h.Processes()) == 0 })
}

func tail(text string) string { return text[max(len(text)-6000, 0):] }

// Eventually waits for something that needs no particular speed.
func (h *Host) Eventually(what string, happened func() bool) {
	h.T.Helper()
	h.within(time.Minute, what, happened)
}

func (h *Host) within(limit time.Duration, what string, happened func() bool) {
	h.T.Helper()
	for deadline := time.Now().Add(timeouts.Scale(limit)); !happened(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.T.Fatalf("timed out waiting until %s", what)
		}
	}
}

// Arm sets a fault for the next time that any sbx process reaches a step. The
// action is "fail", "kill" or "wait". The returned function ends a wait.
func (h *Host) Arm(step, action string) (disarm func()) {
	path := filepath.Join(h.Dir, "faults", step)
	os.Remove(path + ".reached")
	Must(h.T, os.WriteFile(path+".new", []byte(action), 0o600))
	Must(h.T, os.Rename(path+".new", path))
	return func() { os.Remove(path) }
}

// AwaitStep returns once a process is waiting at a step.
func (h *Host) AwaitStep(step string) {
	h.T.Helper()
	h.Eventually("sbx reaches "+step, func() bool {
		_, err := os.Stat(filepath.Join(h.Dir, "faults", step+".reached"))
		return err == nil
	})
}

// Must fails the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}
