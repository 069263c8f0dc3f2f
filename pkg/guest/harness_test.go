package guest_test

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/base/link"
	"sbx/internal/proto/agentclient"
	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/payload"
	"sbx/pkg/guest"
)

// The tests run the real agent, from the real payload, as PID 1 of its own
// namespaces. Its root is a tmpfs with the host's /usr read-only, and its root
// user is nobody on the host.
const (
	roleSetup = "__setup"
	roleServe = "__serve"

	firstHostID = 1 << 20
	socketCount = 32
	timeout     = 2 * time.Minute
)

var payloadDir string

func TestMain(m *testing.M) {
	if len(os.Args) > 1 {
		switch os.Args[1] {
		case payload.Role:
			os.Exit(guest.Main(os.Args[2:]))
		case roleSetup:
			fmt.Fprintln(os.Stderr, enterGuest(os.Args[2], os.Args[3] == "bare", os.Args[4:]))
			os.Exit(1)
		case roleServe:
			fmt.Fprintln(os.Stderr, serveEcho(os.Args[2], os.Args[3]))
			os.Exit(1)
		}
	}
	var err error
	if payloadDir, err = os.MkdirTemp("", "sbx-payload"); err == nil {
		err = payload.WriteDir(payloadDir)
	}
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(payloadDir)
	m.Run()
}

// enterGuest runs in the new namespaces, and becomes the agent.
func enterGuest(payloadDir string, bare bool, argv []string) error {
	var errs []error
	try := func(err error) { errs = append(errs, err) }
	mount := func(source, target, kind string, flags uintptr, options string) {
		try(os.MkdirAll(target, 0o755))
		try(unix.Mount(source, target, kind, flags, options))
	}
	bindReadOnly := func(source, target string) {
		mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
		try(unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	}
	root := filepath.Join(payloadDir, "lib")
	try(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	tree, err := unix.OpenTree(unix.AT_FDCWD, payloadDir, unix.OPEN_TREE_CLONE|unix.O_CLOEXEC)
	try(err)
	try(unix.Mount("root", root, "tmpfs", 0, "mode=755,size=256m"))
	try(os.Chdir(root))
	if err := errors.Join(errs...); err != nil {
		return err // nothing may be written outside the tmpfs
	}
	try(os.Mkdir("."+payload.Dir, 0o755))
	try(unix.MoveMount(tree, "", unix.AT_FDCWD, "."+payload.Dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
	mount("proc", "proc", "proc", 0, "")
	mount("devpts", "dev/pts", "devpts", 0, "ptmxmode=666")
	for _, device := range []string{"dev/null", "dev/zero", "dev/urandom", "dev/tty"} {
		try(os.WriteFile(device, nil, 0o644))
		try(unix.Mount("/"+device, device, "", unix.MS_BIND, ""))
	}
	try(os.Symlink("pts/ptmx", "dev/ptmx"))
	try(os.Symlink("/proc/self/fd/2", "dev/stderr"))
	if !bare {
		for _, dir := range []string{"usr", "bin", "sbin", "lib", "lib64", "etc/alternatives"} {
			if _, err := os.Stat("/" + dir); err == nil {
				bindReadOnly("/"+dir, dir)
			}
		}
		mount("local", "usr/local", "tmpfs", 0, "mode=755")
		for _, dir := range []string{"home/dev", "work"} {
			try(os.MkdirAll(dir, 0o755))
			try(os.Chown(dir, 1000, 1000))
		}
		try(os.WriteFile("etc/passwd", []byte("root:x:0:0::/root:/bin/bash\ndev:x:1000:1000::/home/dev:/bin/bash\n"), 0o644))
		try(os.WriteFile("etc/group", []byte("root:x:0:\ndev:x:1000:\nstaff:x:50:dev\n"), 0o644))
		try(os.WriteFile("etc/profile", []byte("PATH=/usr/bin:/bin\nfor f in /etc/profile.d/*.sh; do . $f; done\n"), 0o644))
	}
	try(unix.PivotRoot(".", "."))
	try(unix.Unmount(".", unix.MNT_DETACH))
	try(os.Chdir("/"))

	// A socket belongs to the namespace that it was made in, whoever connects it.
	var sockets []int
	for range socketCount {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		try(err)
		sockets = append(sockets, fd)
	}
	loopback, _ := unix.NewIfreq("lo")
	loopback.SetUint16(unix.IFF_UP)
	try(unix.IoctlIfreq(sockets[0], unix.SIOCSIFFLAGS, loopback))
	alias, _ := unix.NewIfreq("lo:1")
	try(alias.SetInet4Addr(link.GuestIP.AsSlice()))
	try(unix.IoctlIfreq(sockets[0], unix.SIOCSIFADDR, alias))
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := unix.Sendmsg(3, []byte{0}, unix.UnixRights(sockets...), nil, 0); err != nil {
		return err
	}
	unix.CloseOnExec(3)
	return syscall.Exec(argv[0], argv, nil)
}

// serveEcho answers only after the end of its input, so it needs half-closes.
func serveEcho(network, address string) error {
	listener, err := net.Listen(network, address)
	if err != nil {
		return err
	}
	fmt.Println("listening")
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		data, _ := io.ReadAll(conn)
		fmt.Fprintf(conn, "echo %s", data)
		conn.Close()
	}
}

type box struct {
	*agentclient.Client
	t       testing.TB
	ctx     context.Context
	key     ed25519.PrivateKey
	pid     int
	exited  chan struct{}
	sockets chan int
}

func standardHello() agentproto.Hello {
	return agentproto.Hello{Hostname: "box", User: "dev", Workdir: "/work", Env: []string{"PATH=/opt/tools:/usr/local/sbin:/usr/bin:/bin", "COLOUR=red"}}
}

// newBox is a guest that has had its hello.
func newBox(t testing.TB) *box {
	b := startBox(t, "full")
	b.hello(standardHello())
	return b
}

func startBox(t testing.TB, kind string) *box {
	if os.Geteuid() != 0 {
		t.Skip("NOT TESTED: mapping a range of users into the agent's namespace needs root")
	}
	public, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	argv, err := payload.ContainerArgv(public)
	check(t, err)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "setup")

	var console strings.Builder
	ids := []syscall.SysProcIDMap{{HostID: firstHostID, Size: 1 << 16}}
	cmd := exec.Command(filepath.Join(payloadDir, "sbx"), append([]string{roleSetup, payloadDir, kind}, argv...)...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = &console, &console, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC,
		UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true,
		Credential: &syscall.Credential{},
		Pdeathsig:  syscall.SIGKILL,
	}
	err = cmd.Start()
	theirs.Close()
	if errors.Is(err, syscall.EPERM) {
		t.Skip("NOT TESTED: this host forbids user namespaces")
	}
	check(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	b := &box{t: t, ctx: ctx, key: key, pid: cmd.Process.Pid, exited: make(chan struct{}), sockets: make(chan int, socketCount)}
	context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })
	go func() {
		_ = cmd.Wait()
		close(b.exited)
	}()
	t.Cleanup(func() {
		cancel()
		<-b.exited
		for len(b.sockets) > 0 {
			unix.Close(<-b.sockets)
		}
		if text := console.String(); t.Failed() || strings.Contains(text, "panic") || strings.Contains(text, "DATA RACE") {
			t.Errorf("console:\n%s", text)
		}
	})

	control := make([]byte, unix.CmsgSpace(4*socketCount))
	_, n, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	check(t, err)
	messages, _ := unix.ParseSocketControlMessage(control[:n])
	if len(messages) == 0 {
		t.Fatal("the guest was not set up")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	check(t, err)
	for _, fd := range fds {
		b.sockets <- fd
	}
	b.reconnect()
	return b
}

func (b *box) dial() (net.Conn, error) {
	fd := <-b.sockets
	f := os.NewFile(uintptr(fd), "guest")
	defer f.Close()
	for unix.Connect(fd, &unix.SockaddrInet4{Addr: link.GuestIP.As4(), Port: link.AgentPort}) != nil {
		select {
		case <-b.exited:
			return nil, errors.New("the agent has exited")
		case <-time.After(5 * time.Millisecond):
		}
	}
	return net.FileConn(f)
}

// reconnect leaves the previous connection open.
func (b *box) reconnect() {
	conn, err := b.dial()
	check(b.t, err)
	client, err := agentclient.Connect(b.ctx, conn, b.key)
	check(b.t, err)
	b.t.Cleanup(func() { client.Close() })
	b.Client = client
}

func (b *box) hello(hello agentproto.Hello) {
	b.t.Helper()
	welcome, err := b.Hello(b.ctx, hello)
	check(b.t, err)
	if welcome.Version != agentproto.Version || len(welcome.Warnings) > 0 {
		b.t.Fatalf("welcome: %+v", welcome)
	}
}

func (b *box) start(command agentproto.Command) *agentclient.Process {
	b.t.Helper()
	p, err := b.Start(b.ctx, command)
	check(b.t, err)
	return p
}

type outcome struct {
	stdout, stderr string
	code           int
}

func (b *box) finish(p *agentclient.Process) outcome {
	b.t.Helper()
	var stdout, stderr []byte
	var reading sync.WaitGroup
	reading.Go(func() { stdout, _ = io.ReadAll(p.Stdout) })
	reading.Go(func() { stderr, _ = io.ReadAll(p.Stderr) })
	reading.Wait()
	code, err := p.Wait()
	check(b.t, err)
	return outcome{string(stdout), string(stderr), code}
}

func (b *box) run(argv ...string) outcome {
	b.t.Helper()
	return b.finish(b.start(agentproto.Command{Argv: argv}))
}

func script(text string) agentproto.Command {
	return agentproto.Command{Argv: []string{"bash", "-c", text}}
}

// shAs runs a script that must succeed, and gives its trimmed output.
func (b *box) shAs(user, text string) string {
	b.t.Helper()
	command := script(text)
	command.User = user
	got := b.finish(b.start(command))
	if got.code != 0 {
		b.t.Fatalf("%s: %+v", text, got)
	}
	return strings.TrimSpace(got.stdout)
}

func (b *box) sh(text string) string {
	b.t.Helper()
	return b.shAs("", text)
}

// await returns once a shell condition holds in the guest.
func (b *box) await(condition string) {
	b.t.Helper()
	b.sh("until " + condition + "; do sleep 0.02; done")
}

func (b *box) startEcho(user, network, address string) {
	b.t.Helper()
	p := b.start(agentproto.Command{User: user, Argv: []string{payload.Dir + "/sbx", roleServe, network, address}})
	readUntil(b.t, p.Stdout, "listening")
}

func readUntil(t testing.TB, r io.Reader, want string) {
	t.Helper()
	var seen []byte
	for one := make([]byte, 1); !strings.HasSuffix(string(seen), want); seen = append(seen, one...) {
		if _, err := io.ReadFull(r, one); err != nil {
			t.Fatalf("waiting for %q after %q: %v", want, seen, err)
		}
	}
}

func send(t testing.TB, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	check(t, err)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}
