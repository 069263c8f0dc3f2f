package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbx/pkg/driver/gvisor/internal/control"
	"sbx/pkg/driver/internal/store"
)

// nobody is the sandbox's user in its namespace, and on the host too if sbx is root.
const nobody = 65534

// A sandboxSpec gathers what a sandbox inherits.
type sandboxSpec struct {
	program string
	scratch string
	console io.Writer
	// cpus is where the sandbox may run, or nil for anywhere.
	cpus   *unix.CPUSet
	config control.Config
	files  []*os.File
}

// pass gives the number under which the sandbox will find f.
func (l *sandboxSpec) pass(f *os.File) int {
	l.files = append(l.files, f)
	return int(control.Socket) + len(l.files)
}

func (l *sandboxSpec) passDisk(files store.Files, bytes int64) control.Disk {
	disk := control.Disk{Bytes: bytes, Head: l.pass(files.Head)}
	for _, layer := range files.Layers {
		passed := control.Layer{Number: layer.Number, File: l.pass(layer.File)}
		if layer.ReadOnly != nil {
			passed.ReadOnly = l.pass(layer.ReadOnly)
		}
		disk.Layers = append(disk.Layers, passed)
	}
	return disk
}

func packetPair() (ours int, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, nil, os.NewSyscallError("socketpair", err)
	}
	return fds[0], os.NewFile(uintptr(fds[1]), "socket"), nil
}

// emptyRoot opens a directory and removes it, so that nothing can ever be in it.
func emptyRoot(scratch string) (*os.File, error) {
	dir, err := os.MkdirTemp(scratch, "sbx-root-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(dir)
	if err := os.Chmod(dir, 0o555); err != nil {
		return nil, err
	}
	return os.Open(dir)
}

// start leaves the passed files for the caller to close.
func (l *sandboxSpec) start() (*sandbox, error) {
	root, err := emptyRoot(l.scratch)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// The sandbox's user may have no way to the program by its path.
	program, err := os.Open(l.program)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	ours, theirs, err := packetPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	l.config.Jail = l.pass(root)
	path := fmt.Sprintf("/proc/self/fd/%d", l.pass(program))
	// The wrapper makes os/exec use a pipe, where the guest would otherwise get the log file itself.
	console := struct{ io.Writer }{l.console}
	s := &sandbox{conn: control.Conn(ours), done: make(chan struct{}), cmd: &exec.Cmd{
		Path: path, Args: []string{"sbx-gvisor", control.Role}, Dir: "/",
		Env: []string{
			fmt.Sprint("GOMAXPROCS=", max(2, l.config.CPUs)),
			"GOGC=off", "GOMEMLIMIT=256MiB", // until the guest runs
			// Guest processes are forks that unmap everything, and the host kills one whose rseq area is gone.
			// With more than one arena, malloc would read /sys.
			"GLIBC_TUNABLES=glibc.pthread.rseq=0:glibc.malloc.arena_max=1",
		},
		Stdout: console, Stderr: console, ExtraFiles: append([]*os.File{theirs}, l.files...),
		SysProcAttr: isolated(), WaitDelay: time.Second,
	}}
	started := make(chan error)
	go s.live(l.cpus, started)
	if err := <-started; err != nil {
		return nil, errors.Join(fmt.Errorf("start the sandbox: %w", err), unix.Close(ours))
	}
	return s, nil
}

// isolated puts the sandbox in namespaces of its own. One ID is enough, since
// the owners of a guest's files are only numbers on its disk. As the first
// process of its PID namespace it takes all the others with it when it dies.
func isolated() *syscall.SysProcAttr {
	uid, gid, root := os.Geteuid(), os.Getegid(), os.Geteuid() == 0 && idIsMapped(nobody)
	if root {
		uid, gid = nobody, nobody
	}
	return &syscall.SysProcAttr{
		Cloneflags:                 unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		UidMappings:                []syscall.SysProcIDMap{{ContainerID: nobody, HostID: uid, Size: 1}},
		GidMappings:                []syscall.SysProcIDMap{{ContainerID: nobody, HostID: gid, Size: 1}},
		GidMappingsEnableSetgroups: root,
		Credential:                 &syscall.Credential{Uid: nobody, Gid: nobody, NoSetGroups: !root},
		AmbientCaps:                []uintptr{unix.CAP_SYS_CHROOT, unix.CAP_SYS_PTRACE},
		Setsid:                     true,
		Pdeathsig:                  unix.SIGKILL,
	}
}

// idIsMapped is false in a user namespace that has only a few IDs.
func idIsMapped(id int64) bool {
	f, err := os.Open("/proc/self/uid_map")
	if err != nil {
		return false
	}
	defer f.Close()
	for {
		var first, outside, count int64
		if _, err := fmt.Fscan(f, &first, &outside, &count); err != nil {
			return false
		}
		if first <= id && id < first+count {
			return true
		}
	}
}

// A sandbox is the process that is gVisor's kernel.
type sandbox struct {
	cmd    *exec.Cmd
	done   chan struct{}
	killed atomic.Bool

	// mu keeps conn from being closed while it is in use.
	mu   sync.Mutex
	conn control.Conn
}

// live keeps a thread to itself, since the child takes that thread's CPUs and
// dies when it ends. It never unlocks it, so that it is not used again.
func (s *sandbox) live(cpus *unix.CPUSet, started chan<- error) {
	runtime.LockOSThread()
	var err error
	if cpus != nil {
		err = unix.SchedSetaffinity(0, cpus)
	}
	if err == nil {
		err = s.cmd.Start()
	}
	if started <- err; err != nil {
		return
	}
	_ = s.cmd.Wait() // ProcessState says how it ended.
	if !s.killed.Load() && !s.cmd.ProcessState.Success() {
		fmt.Fprintln(s.cmd.Stderr, "gvisor: the sandbox ended:", s.cmd.ProcessState)
	}
	close(s.done)
}

func (s *sandbox) Done() <-chan struct{} { return s.done }

func (s *sandbox) Kill() {
	s.killed.Store(true)
	_ = s.cmd.Process.Kill() // Fails only if it is gone already.
	<-s.done
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn >= 0 {
		_ = unix.Close(int(s.conn))
		s.conn = -1
	}
}

// errGone means that the sandbox ended without a reply.
var errGone = errors.New("the sandbox ended")

// call asks the sandbox for something, and kills it if the context ends before the reply.
func (s *sandbox) call(ctx context.Context, request control.Request, files ...*os.File) (reply control.Reply, err error) {
	defer context.AfterFunc(ctx, func() { _ = s.cmd.Process.Kill() })()
	s.mu.Lock()
	if err = s.conn.Send(request, files...); err == nil {
		_, err = s.conn.Receive(&reply, false)
	}
	s.mu.Unlock()
	if err == nil {
		return reply, reply.Err()
	}
	// A crash closes the socket a moment before its exit code is final.
	select {
	case <-s.done:
	case <-time.After(time.Second):
	}
	s.Kill()
	if err := context.Cause(ctx); err != nil {
		return reply, err
	}
	return reply, fmt.Errorf("%w: %s", errGone, s.cmd.ProcessState)
}

// finish is call for a running guest, which must not be lost to a cancellation.
func (s *sandbox) finish(ctx context.Context, request control.Request, files ...*os.File) (control.Reply, error) {
	if err := context.Cause(ctx); err != nil {
		return control.Reply{}, err
	}
	return s.call(context.WithoutCancel(ctx), request, files...)
}
