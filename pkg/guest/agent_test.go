package guest_test

import (
	"archive/tar"
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentclient"
	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/payload"
	"sbx/pkg/guest"
)

func TestRefusesToRunOutsideAGuest(t *testing.T) {
	equal(t, guest.Main([]string{payload.ModeContainer, strings.Repeat("00", ed25519.PublicKeySize)}), 1)
}

func TestOnlyTheSupervisorGetsIn(t *testing.T) {
	b := startBox(t, "full")
	conn, err := b.dial()
	check(t, err)
	_, stranger, _ := ed25519.GenerateKey(nil)
	if _, err := agentclient.Connect(b.ctx, conn, stranger); err == nil {
		t.Error("a stranger's key was accepted")
	}
	_, err = b.Start(b.ctx, script("true"))
	equal(t, problem.Is(err, problem.Conflict), true) // there was no hello
}

func TestImageWithNothingInIt(t *testing.T) {
	b := startBox(t, "bare")
	b.hello(agentproto.Hello{Hostname: "bare", User: "65532"})
	equal(t, b.run().code, 127)
	b.openSSH().run("sftp", "-b", writeFile(t, "batch", "ls /etc/hostname\n"), "box")
}

func TestHello(t *testing.T) {
	b := newBox(t)
	b.shAs("root", "echo '192.0.2.1 db.test' >>/etc/hosts; ln -s /absent /etc/resolv.conf")
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: bytes.Repeat([]byte("authority"), 30_000)})
	hello := standardHello()
	hello.Hostname, hello.MachineID, hello.CACerts = "fork", "0123", cert
	hello.Files = []agentproto.File{{Path: "/etc/resolv.conf", Data: []byte("nameserver x\n")}, {Path: "/etc/new/key", Data: []byte("k"), Mode: 0o600}}
	b.hello(hello)
	equal(t, b.sh("uname -n; cat /etc/{hostname,machine-id,resolv.conf}; stat -c %a /etc/new/key"), "fork\nfork\n0123\nnameserver x\n600")
	equal(t, b.sh("grep -o 'box\\|fork\\|db.test' /etc/hosts"), "db.test\nfork")
	equal(t, b.run("cat", "/etc/ssl/certs/ca-certificates.crt").stdout == string(cert), true)

	// With nothing to change, a read-only disk goes unnoticed.
	b.shAs("root", "mount --bind /etc /etc && mount -o remount,bind,ro /etc")
	b.hello(hello)

	hello.Hostname, hello.Env = "again", []string{"COLOUR=green"}
	welcome, err := b.Hello(b.ctx, hello)
	check(t, err)
	equal(t, strings.Join(welcome.Warnings, "\n"), "write /etc/hostname in the workspace: read-only file system\nwrite /etc/hosts in the workspace: read-only file system")
	equal(t, b.sh("uname -n; echo $COLOUR"), "again\ngreen")
}

func TestHelloInAMangledGuest(t *testing.T) {
	b := newBox(t)
	b.shAs("root", "rm /etc/hosts; mkfifo /etc/hosts; ! cat /dev/zero >/fill")
	hello := standardHello()
	hello.Hostname, hello.Files = "fork", []agentproto.File{{Path: "/etc/new", Data: []byte("x")}}
	welcome, err := b.Hello(b.ctx, hello)
	check(t, err)
	equal(t, len(welcome.Warnings), 2)
	equal(t, b.sh("cat /etc/hostname"), "fork")
}

func TestStraySignalsDoNotEndTheAgent(t *testing.T) {
	b := newBox(t)
	for signal := 1; signal <= 64; signal++ {
		if s := syscall.Signal(signal); s != syscall.SIGTERM && s != syscall.SIGUSR1 && s != syscall.SIGUSR2 {
			b.shAs("root", fmt.Sprintf("kill -%d 1 || true", signal))
		}
	}
	equal(t, b.sh("echo alive"), "alive")
}

func TestShutdown(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	p := b.start(script("trap 'echo saved >state; exit 7' TERM; echo up; sleep 1000 & wait"))
	stubborn := b.start(script("trap '' TERM; echo up; sleep 1000"))
	readUntil(t, p.Stdout, "up")
	readUntil(t, stubborn.Stdout, "up")
	check(t, b.SetClock(b.ctx))
	check(t, b.Sync(b.ctx))
	check(t, b.Shutdown(b.ctx))
	equal(t, b.finish(p).code, 7)
	equal(t, b.finish(stubborn).code, 137)
	state, err := os.ReadFile(fmt.Sprint("/proc/", b.pid, "/root/work/state"))
	check(t, err)
	equal(t, string(state), "saved\n")
	_, err = b.Start(b.ctx, script("true"))
	equal(t, problem.Is(err, problem.Conflict), true)
}

func TestGuestCanEndItself(t *testing.T) {
	b := newBox(t)
	_, _ = b.Start(b.ctx, agentproto.Command{User: "root", Argv: script("kill -TERM 1").Argv})
	<-b.exited
	check(t, b.ctx.Err())
}

func archive(t testing.TB, headers ...tar.Header) *bytes.Buffer {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, header := range headers {
		header.ModTime = time.Unix(1e9, 0)
		check(t, w.WriteHeader(&header))
		_, err := w.Write(make([]byte, header.Size))
		check(t, err)
	}
	check(t, w.Close())
	return &data
}

func TestUnpack(t *testing.T) {
	b := newBox(t)
	for range 2 { // the second replaces the first
		check(t, b.Unpack(b.ctx, "/srv/app", archive(t,
			tar.Header{Name: "./", Typeflag: tar.TypeDir, Mode: 0o700},
			tar.Header{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o550},
			tar.Header{Name: "bin/run", Mode: 0o775, Size: 300_000},
			tar.Header{Name: "a/b/caf\xe9", Mode: 0o444},
			tar.Header{Name: "soft", Typeflag: tar.TypeSymlink, Linkname: "/etc"},
			tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "bin/run"},
		)))
		equal(t, b.sh("cd /srv/app; find /srv ! -user dev -o ! -group dev; stat -c '%a %Y' bin; stat -c '%a %Y %s %h' bin/run a/b/* soft"),
			"550 1000000000\n775 1000000000 300000 2\n444 1000000000 0 1\n777 1000000000 4 1")
	}
	for name, bad := range map[string]io.Reader{
		"up":               archive(t, tar.Header{Name: "../../etc/escaped"}),
		"absolute":         archive(t, tar.Header{Name: "/etc/escaped"}),
		"symlink":          archive(t, tar.Header{Name: "soft/escaped"}),
		"hard link":        archive(t, tar.Header{Name: "x", Typeflag: tar.TypeLink, Linkname: "../../etc/passwd"}),
		"link via symlink": archive(t, tar.Header{Name: "x", Typeflag: tar.TypeLink, Linkname: "soft/passwd"}),
		"device":           archive(t, tar.Header{Name: "x", Typeflag: tar.TypeChar}, tar.Header{Name: "more", Size: 5 << 20}),
		"cut short":        io.LimitReader(archive(t, tar.Header{Name: "x", Size: 2000}), 1000),
		"no source":        iotest.ErrReader(errors.New("broken")),
	} {
		if err := b.Unpack(b.ctx, "/srv/app", bad); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
	b.sh("[ ! -e /etc/escaped ]")
}

func BenchmarkUnpack20000Files(b *testing.B) {
	var headers []tar.Header
	for i := range 20_000 {
		headers = append(headers, tar.Header{Name: fmt.Sprintf("src/%d/%d", i/20, i), Mode: 0o644, Size: 4000})
	}
	data := archive(b, headers...).Bytes()
	guest := newBox(b)
	for b.Loop() {
		check(b, guest.Unpack(guest.ctx, "/work", bytes.NewReader(data)))
	}
}

func BenchmarkHelloAndExec(b *testing.B) {
	guest := newBox(b)
	for b.Loop() {
		guest.hello(standardHello())
		guest.run("true")
	}
}

func exchange(t *testing.T, conn net.Conn, err error) {
	t.Helper()
	check(t, err)
	defer conn.Close()
	send(t, conn, "ping")
	check(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	answer, err := io.ReadAll(conn)
	check(t, err)
	equal(t, string(answer), "echo ping")
}

func TestDialAndStats(t *testing.T) {
	b := newBox(t)
	b.startEcho("", "tcp4", "127.0.0.1:8001")
	b.startEcho("", "tcp6", "[::1]:8002")
	b.startEcho("", "tcp4", "0.0.0.0:8003")
	for _, address := range []string{"localhost:8001", "localhost:8002", "127.0.0.1:8002", "localhost:8003"} {
		conn, err := b.Dial(b.ctx, "tcp", address)
		exchange(t, conn, err)
	}
	_, err := b.Dial(b.ctx, "tcp", "localhost:8004")
	equal(t, err != nil && strings.Contains(err.Error(), "connection refused"), true)

	b.startEcho("root", "unix", "/tmp/root.sock")
	b.startEcho("", "unix", "/tmp/dev.sock")
	_, err = b.Dial(b.ctx, "unix", "/tmp/root.sock")
	equal(t, err != nil && strings.Contains(err.Error(), "permission denied"), true)
	conn, err := b.Dial(b.ctx, "unix", "/tmp/dev.sock")
	exchange(t, conn, err)

	before, err := b.Stats(b.ctx)
	check(t, err)
	var ports []string
	for _, port := range before.Ports {
		ports = append(ports, fmt.Sprint(port.Address, " ", port.Port, " ", port.Process))
	}
	equal(t, strings.Join(ports, ", "), "127.0.0.1 8001 sbx, ::1 8002 sbx, 0.0.0.0 8003 sbx")
	equal(t, before.MemoryBytes > 0, true)

	// The work of a process that has gone still counts.
	b.sh(`until read -a s </proc/$$/stat; ((s[13] + s[14] >= 20)); do :; done`)
	after, err := b.Stats(b.ctx)
	check(t, err)
	equal(t, after.CPU-before.CPU >= 190*time.Millisecond, true)
}
