// Package kernelprobe has programs that ask a kernel how it behaves, for tests to run
// in a guest and on the host. They live in the test binary, which every guest
// of a driver's tests has as its agent.
package kernelprobe

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/payload"
)

// Role is the first argument that makes a test binary a probe.
const Role = "__probe"

// quietRuntime keeps Go's runtime from sending signals of its own, which would interrupt the calls under test.
const quietRuntime = "GODEBUG=asyncpreemptoff=1"

// Main runs the probe that args name.
func Main(args []string) {
	// Go's handler would let each child's exit interrupt some call, and nothing here needs it.
	must(call(unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), uintptr(unsafe.Pointer(new([4]uint64))), 0, 8))
	// A signal that was ignored where the tests began, as under nohup, would be ignored by every child. A handler is not inherited.
	for _, s := range []os.Signal{unix.SIGHUP, unix.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	switch args[0] {
	case "blocked":
		blockCalls(args[1])
	case "draw":
		drawRandomness(args[1])
	case "poke":
		poke(args[1])
	case "observe":
		observeAll()
	case "lead":
		lead(args[1])
	default:
		panic("no such probe: " + args[0])
	}
}

// OnHost prepares a probe on this machine, which may be a guest.
func OnHost(args ...string) *exec.Cmd {
	argv := []string{must(os.Executable())}
	if filepath.Dir(argv[0]) == payload.Dir {
		argv = guestProgram()
	}
	cmd := exec.Command(argv[0], slices.Concat(argv[1:], []string{Role}, args)...)
	cmd.Env = append(os.Environ(), quietRuntime)
	return cmd
}

// InGuest is the shell command that runs a probe in a guest.
func InGuest(args ...string) string {
	argv := must(payload.ContainerArgv(make([]byte, ed25519.PublicKeySize)))
	return strings.Join(slices.Concat([]string{"env", quietRuntime}, argv[:slices.Index(argv, payload.Role)], []string{Role}, args), " ")
}

func guestProgram() []string {
	argv := payload.Reexec("")
	return argv[:slices.Index(argv, payload.Role)]
}

// check ends a probe whose set-up has failed.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// call makes a system call that x/sys has no function for, or one that would hide what it returns.
//
//go:uintptrescapes
func call(number uintptr, args ...uintptr) (int, error) {
	var a [6]uintptr
	copy(a[:], args)
	result, _, errno := unix.Syscall6(number, a[0], a[1], a[2], a[3], a[4], a[5])
	if errno != 0 {
		return -1, errno
	}
	return int(result), nil
}

// poll goes on after a signal.
func poll(fd int, events int16, limit time.Duration) unix.PollFd {
	for polled := []unix.PollFd{{Fd: int32(fd), Events: events}}; ; {
		if _, err := unix.Poll(polled, int(limit.Milliseconds())); !errors.Is(err, unix.EINTR) {
			check(err)
			return polled[0]
		}
	}
}

func pipe() (r, w int) {
	var ends [2]int
	check(unix.Pipe2(ends[:], unix.O_CLOEXEC))
	return ends[0], ends[1]
}

func socketPair(kind int) (a, b int) {
	ends := must(unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0))
	return ends[0], ends[1]
}

func listenTCP() (fd int, address unix.Sockaddr) {
	fd = must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	check(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 64<<10))
	check(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	check(unix.Listen(fd, 8))
	return fd, must(unix.Getsockname(fd))
}

func dialTCP(address unix.Sockaddr) int {
	fd := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	check(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 64<<10))
	check(unix.Connect(fd, address))
	return fd
}

// tcpPair has small buffers, so that a megabyte fills them.
func tcpPair() (accepted, dialled int) {
	listener, address := listenTCP()
	defer unix.Close(listener)
	dialled = dialTCP(address)
	accepted, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
	check(err)
	return accepted, dialled
}

// openTerminal gives the two ends of a new pseudo-terminal, which is nobody's controlling one.
func openTerminal() (master, replica int) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master = must(unix.Open("/dev/ptmx", flags, 0))
	check(unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0))
	return master, must(unix.Open(replicaPath(master), flags, 0))
}

func replicaPath(master int) string {
	return fmt.Sprint("/dev/pts/", must(unix.IoctlGetUint32(master, unix.TIOCGPTN)))
}

func setTermios(fd int, change func(*unix.Termios)) {
	settings := must(unix.IoctlGetTermios(fd, unix.TCGETS))
	change(settings)
	check(unix.IoctlSetTermios(fd, unix.TCSETS, settings))
}

func raw(t *unix.Termios) { t.Iflag, t.Oflag, t.Lflag = 0, 0, 0 }

// scratchFile makes a file with no name in dir.
func scratchFile(dir string, content []byte) int {
	f := must(os.CreateTemp(dir, "probe"))
	defer f.Close()
	must(f.WriteAt(content, 0))
	check(os.Remove(f.Name()))
	return must(unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0))
}
