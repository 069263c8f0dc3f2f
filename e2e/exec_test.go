package e2e

import (
	"bufio"
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
)

// openPipe is an input that stays open and silent.
func openPipe(t testing.TB) (r, w *os.File) {
	r, w, err := os.Pipe()
	rig.Must(t, err)
	t.Cleanup(func() { r.Close(); w.Close() })
	return r, w
}

// A session is a command in a guest whose streams the test holds.
type session struct {
	h       *rig.Host
	in      *os.File
	out     *bufio.Reader
	process *os.Process
	wait    func() rig.Result
}

// startSession runs a script, and returns once it has begun.
func startSession(h *rig.Host, name, script string) *session {
	h.T.Helper()
	stdin, in := openPipe(h.T)
	out, stdout := openPipe(h.T)
	cmd := h.Command("exec", name, "--", "sh", "-c", "echo begun; "+script)
	cmd.Stdin, cmd.Stdout = stdin, stdout
	s := &session{h: h, in: in, out: bufio.NewReader(out), wait: h.Start(cmd), process: cmd.Process}
	stdout.Close()
	s.expect("begun")
	return s
}

func (s *session) expect(want string) {
	s.h.T.Helper()
	line, _ := s.out.ReadString('\n')
	rig.Equal(s.h.T, "the session's next line", line, want+"\n")
}

// echoes checks a session that runs cat.
func (s *session) echoes(line string) {
	s.h.T.Helper()
	_, err := s.in.WriteString(line + "\n")
	rig.Must(s.h.T, err)
	s.expect(line)
}

func TestExec(t *testing.T) {
	host := rig.New(t, "FROM_HOST=host value")
	host.WriteFiles(host.Dir, map[string]string{".env": "\ufeff# note\r\nexport A=\"from file\"\r\nB=p$ss # note\r\nC=overridden\r\n"})
	host.Sbx("create", "a", "--env-file", ".env", "--env", "C=flag", "--env", "FROM_HOST", "--label", "team=x y")
	run := func(name string, test func(t *testing.T, h *rig.Host)) {
		t.Run(name, func(t *testing.T) { test(t, host.In(t)) })
	}

	run("arguments arrive as they are", func(t *testing.T, h *rig.Host) {
		args := []string{"[%s]", "a b", "", "$HOME", "it's", "*", "--help", "line\nend", "\xff\xfe"}
		rig.Equal(t, "printf", h.Sbx(append([]string{"exec", "a", "--", "printf"}, args...)...), h.Output(h.Tool("printf", args...)))
	})
	run("user, directory and environment", func(t *testing.T, h *rig.Host) {
		h.Expect("a", `id -un; sudo id -un; echo "$A|$B|$C|$FROM_HOST"`, "dev\nroot\nfrom file|p$ss|flag|host value")
		got := h.Sbx("exec", "a", "--user", "root", "--workdir", "/etc", "--env", "C=now", "--", "sh", "-c", "id -un; pwd; echo $C $HOME")
		rig.Equal(t, "overrides", got, "root\n/etc\nnow /root")
		rig.Equal(t, "ssh with a command", h.Sbx("ssh", "a", "--", "echo $C", "| tr a-z A-Z"), "FLAG")
		rig.Equal(t, "label", h.Info("a").Labels["team"], "x y")
	})
	run("exit codes", func(t *testing.T, h *rig.Host) {
		for want, args := range map[int][]string{
			5:   {"a", "--", "sh", "-c", "exit 5"},
			6:   {"a", "-t", "--", "sh", "-c", "test -t 0 && exit 6"},
			137: {"a", "--", "sh", "-c", "kill -KILL $$"},
			124: {"a", "--timeout", "1s", "--", "sh", "-c", "trap '' TERM; sleep 1000"},
			125: {"nowhere", "--", "true"},
			126: {"a", "--", "/etc/passwd"},
			127: {"a", "--", "no-such-program"},
			2:   {"a"},
		} {
			if r := h.Try(append([]string{"exec"}, args...)...); r.Code != want {
				t.Errorf("want exit code %d from %s", want, r)
			}
		}
		h.Refused(2, "not UTF-8", "exec", "a", "--env", "K=caf\xe9", "--", "true")
		h.Refused(125, "nobody-here", "exec", "a", "--user", "nobody-here", "--", "true")
		h.Refused(125, "/no/dir", "exec", "a", "--workdir", "/no/dir", "--", "true")
	})
	run("an open, silent input", func(t *testing.T, h *rig.Host) {
		cmd := h.Command("exec", "a", "--", "echo", "hi")
		cmd.Stdin, _ = openPipe(t)
		rig.Equal(t, "echo", h.Output(cmd), "hi")
		cat := startSession(h, "a", "cat")
		cat.echoes("one")
		cat.in.Close()
		rig.Equal(t, "cat at the end of its input", cat.wait().Code, 0)
	})
	run("binary streams stay apart and whole", func(t *testing.T, h *rig.Host) {
		data := make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
		cmd := h.Command("exec", "a", "--", "sh", "-c", "cat; echo aside >&2")
		cmd.Stdin = bytes.NewReader(data)
		if r := h.Start(cmd)(); r.Stdout != string(data) || r.Stderr != "aside\n" {
			t.Errorf("%d bytes came back, and %q", len(r.Stdout), r.Stderr)
		}
	})
	run("a signal overtakes input that is not read", func(t *testing.T, h *rig.Host) {
		s := startSession(h, "a", "trap 'exit 42' INT; echo trapped; while sleep 0.1; do :; done")
		s.expect("trapped")
		go io.Copy(s.in, rand.NewChaCha8([32]byte{})) //nolint:errcheck // it ends when the pipe is closed
		h.Sh("a", "sleep 1")
		rig.Must(t, s.process.Signal(syscall.SIGINT))
		rig.Equal(t, "exit code", s.wait().Code, 42)
	})
	run("a command is hung up when its client dies", func(t *testing.T, h *rig.Host) {
		s := startSession(h, "a", "exec sleep 54321")
		rig.Must(t, s.process.Kill())
		s.wait()
		h.Eventually("the command has gone", func() bool { return !strings.Contains(h.Sh("a", "ps -eo args"), "sleep 54321") })
	})
	run("a session outlives the daemon", func(t *testing.T, h *rig.Host) {
		cat := startSession(h, "a", "cat")
		h.Daemon().Signal(syscall.SIGKILL)
		cat.echoes("killed")
		rig.Equal(t, "states", h.States(), "a=running")
		h.Sbx("daemon", "stop")
		rig.Equal(t, "daemon status", h.Try("daemon", "status").Code, 1)
		cat.echoes("stopped")
	})
	run("a pause ends sessions and keeps their processes", func(t *testing.T, h *rig.Host) {
		s := startSession(h, "a", "exec sleep 12345")
		h.Sbx("pause", "a")
		if r := s.wait(); r.Code != 125 || !strings.Contains(r.Stderr, "a was paused") {
			t.Errorf("the session ended with %s", r)
		}
		h.Expect("a", "pgrep -cfx 'sleep 12345'", "1")
	})
}
