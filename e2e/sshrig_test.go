package e2e

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/internal/base/timeouts"
	"sbx/internal/sys/streams"
)

// An sshHost is a host with what `sbx ssh-config` prints in a file.
type sshHost struct {
	*rig.Host
	config string
}

func withSSH(h *rig.Host) sshHost {
	rig.Need(h.T, "ssh")
	h.WriteFiles(h.Dir, map[string]string{"sbx.conf": h.Sbx("ssh-config") + "\n"})
	return sshHost{h, filepath.Join(h.Dir, "sbx.conf")}
}

func (h sshHost) in(t testing.TB) sshHost { return sshHost{h.In(t), h.config} }

// openssh prepares ssh, scp or sftp.
func (h sshHost) openssh(program string, args ...string) *exec.Cmd {
	return h.Tool(program, append([]string{"-F", h.config}, args...)...)
}

func (h sshHost) ssh(args ...string) *exec.Cmd { return h.openssh("ssh", args...) }

func (h sshHost) prints(want string, args ...string) {
	h.T.Helper()
	rig.Equal(h.T, fmt.Sprint("ssh ", args), h.Output(h.ssh(args...)), want)
}

func (h sshHost) fails(cmd *exec.Cmd, code int, saying string) rig.Result {
	h.T.Helper()
	r := h.Start(cmd)()
	if r.Code != code || !strings.Contains(r.Stderr, saying) {
		h.T.Fatalf("want exit code %d and %q from %s", code, saying, r)
	}
	return r
}

// converse starts a command whose input and output the test holds.
func converse(h *rig.Host, cmd *exec.Cmd) *session {
	stdin, in := openPipe(h.T)
	out, stdout := openPipe(h.T)
	cmd.Stdin, cmd.Stdout = stdin, stdout
	wait := h.Start(cmd)
	stdout.Close()
	return &session{h: h, in: in, out: bufio.NewReader(out), wait: wait, process: cmd.Process}
}

// cat opens a session that echoes, and keeps its forwards open.
func (h sshHost) cat(args ...string) *session {
	h.T.Helper()
	s := converse(h.Host, h.ssh(append(args, "cat")...))
	s.echoes("begun")
	return s
}

// shortDir is for sockets, whose paths are limited.
func shortDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "sbx")
	rig.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func freePort(t testing.TB) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer l.Close()
	return fmt.Sprint(l.Addr().(*net.TCPAddr).Port)
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return string(data)
}

func installProbe(h *rig.Host, name string, servers ...string) {
	h.T.Helper()
	h.InstallProbe(name, servers...)
}

// expectEcho checks a connection to `netprobe echo`, through to its half-close.
func expectEcho(t testing.TB, conn net.Conn, err error) {
	t.Helper()
	rig.Must(t, err)
	defer conn.Close()
	rig.Must(t, conn.SetDeadline(time.Now().Add(timeouts.Scale(time.Minute))))
	sent := noise(300_000)
	go func() {
		_, _ = io.WriteString(conn, sent)
		_ = conn.(streams.Stream).CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	if err != nil || string(got) != sent+"bye" {
		t.Fatalf("the echo has %d bytes of %d: %v", len(got), len(sent)+3, err)
	}
}

func expectEchoAt(t testing.TB, network, address string) {
	t.Helper()
	conn, err := net.Dial(network, address)
	expectEcho(t, conn, err)
}

func readText(t testing.TB, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	rig.Must(t, err)
	return string(data)
}
