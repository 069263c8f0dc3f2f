package netproc

import (
	"encoding/json"
	"errors"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/confine"
)

const (
	dirVariable      = "SBX_TEST_CONFINED_DIR"
	confinedVariable = "SBX_TEST_CONFINED"
	serverVariable   = "SBX_TEST_CONFINED_SERVER"
)

func closing[T interface{ Close() error }](c T, err error) error {
	if err == nil {
		c.Close()
	}
	return err
}

// attempts are made in the directory that the test has filled. Those whose names begin with "may" are what the network needs.
func attempts() map[string]func() error {
	return map[string]func() error{
		"read a file":    func() error { return closing(os.Open("private")) },
		"list":           func() error { return closing(os.Open(".")) },
		"write a file":   func() error { return closing(os.OpenFile("private", os.O_WRONLY, 0)) },
		"make a file":    func() error { return closing(os.Create("new")) },
		"empty a file":   func() error { return os.Truncate("private", 0) },
		"change a mode":  func() error { return os.Chmod("private", 0o600) },
		"make a link":    func() error { return os.Link("private", "linked") },
		"remove a file":  func() error { return os.Remove("doomed") },
		"run a program":  exec.Command(os.Args[0], "-test.list=none").Run,
		"signal":         func() error { return syscall.Kill(os.Getppid(), 0) },
		"signal, thread": func() error { return unix.Tgkill(os.Getppid(), os.Getppid(), 0) },
		"reach a socket": func() error { return closing(net.Dial("unix", "socket")) },
		"listen":         func() error { return closing(net.Listen("tcp", "127.0.0.1:0")) },
		"datagram pair": func() error {
			_, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
			return err
		},
		"may connect":            func() error { return closing(net.Dial("tcp", os.Getenv(serverVariable))) },
		"may read authorities":   func() error { return closing(os.Open(os.Getenv("SSL_CERT_FILE"))) },
		"may list the listeners": func() error { return closing(os.Open("/proc/net/tcp")) },
		"may list addresses": func() error {
			_, err := net.InterfaceAddrs()
			return err
		},
	}
}

func TestMain(m *testing.M) {
	dir := os.Getenv(dirVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	err := errors.Join(os.Unsetenv(dirVariable), os.Chdir(dir))
	if os.Getenv(confinedVariable) == "true" {
		err = errors.Join(err, confineSelf())
	}
	if err != nil {
		panic(err)
	}
	worked := map[string]bool{}
	for name, attempt := range attempts() {
		worked[name] = attempt() == nil
	}
	if err := json.NewEncoder(os.Stdout).Encode(worked); err != nil {
		panic(err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The same attempts all work without the confinement, so it is that which stops them.
func TestWhatTheNetworksProcessCanDo(t *testing.T) {
	if err := confine.CheckLandlock(); err != nil {
		t.Skipf("NOT TESTED: %v", err)
	}
	server, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer server.Close()
	for _, confined := range []string{"false", "true"} {
		dir := t.TempDir()
		for _, name := range []string{"private", "doomed", "authorities"} {
			must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		}
		socket, err := net.Listen("unix", filepath.Join(dir, "socket"))
		must(t, err)
		defer socket.Close()
		cmd := exec.Command(os.Args[0])
		cmd.Env = []string{dirVariable + "=" + dir, confinedVariable + "=" + confined, serverVariable + "=" + server.Addr().String(),
			"SSL_CERT_FILE=" + filepath.Join(dir, "authorities"), "NODE_EXTRA_CA_CERTS=" + filepath.Join(dir, "private", "out of reach")}
		cmd.Stderr = t.Output()
		out, err := cmd.Output()
		var worked map[string]bool
		must(t, errors.Join(err, json.Unmarshal(out, &worked)))
		for _, name := range slices.Sorted(maps.Keys(attempts())) {
			if want := confined == "false" || name[:4] == "may "; worked[name] != want {
				t.Errorf("confined %s: %q worked: %t", confined, name, worked[name])
			}
		}
	}
}
