// Package jail runs a program with no privilege in namespaces of its own,
// where it sees a few chosen files and at most a tap. It takes no privilege either,
// unlike Firecracker's jailer.
//
// A Go program cannot enter a user namespace, so the running binary starts
// itself again in the new ones, sets them up in [Main] and becomes the program.
package jail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/base/link"
	"sbx/internal/sys/child"
	"sbx/internal/sys/unixsock"
)

const (
	// Role is the first argument that makes the binary call [Main].
	Role = "__jail"

	// Tap is the device that the program may attach to, through /dev/net/tun.
	Tap = "guest"

	controlFD = 3
	// FirstInherited is the descriptor of the first of [Spec.Inherit].
	FirstInherited = 5
)

// Access is what a program may do with a file.
type Access string

const (
	Read   Access = "read"
	Write  Access = "write"
	Run    Access = "run"
	Device Access = "device"
	// Copy gives the program a copy of its own. It is for a file in memory, which cannot be mounted.
	Copy Access = "copy"
	// Link makes a symbolic link whose text is the Source.
	Link Access = "link"
	// Served mounts a FUSE file system, which the caller serves on [Jail.FUSE]. It has no Source.
	Served Access = "served"
)

// A File is a file or directory of the host that appears in the jail. It stays
// there when the source is renamed.
type File struct {
	Source string
	Path   string
	Access Access
}

// Spec says what to run.
type Spec struct {
	Files []File
	// Args starts with the program's path in the jail.
	// With no Args the jail is made and ends at once.
	Args   []string
	Env    []string
	Output io.Writer
	// Lock, unless nil, stays open in the program, and so do those of Inherit.
	Lock    *os.File
	Inherit []*os.File
	// Tap gives the jail the device [Tap].
	Tap bool
	// Image, unless nil, is what the program gets when it opens any path with O_RDWR and no other flag.
	// Such a program can make no sockets. See [filterCalls].
	Image *os.File
	// Landlock is for a host that forbids namespaces. The program then runs among the host's own paths, in the directory
	// Dir, and only Landlock keeps it to the sources of Files. A kernel without Landlock does not keep it to them.
	Landlock bool
	Dir      string
}

// A Jail is a running program. The program's root is a small file system in
// memory, and its network is gone when it is.
type Jail struct {
	*child.Process
	// FUSE is the device of the file that is [Served], for the caller to close.
	FUSE *os.File
	root *os.File
	link tapLink
}

// Start returns once the program is running.
func Start(ctx context.Context, spec Spec) (*Jail, error) {
	control, theirs, err := unixsock.Pair()
	if err != nil {
		return nil, err
	}
	defer control.Close()
	process, err := child.Spawn(command(spec, theirs))
	theirs.Close()
	if err != nil {
		return nil, explain(&setupError{Step: stepNamespaces, Err: err}, os.DirFS("/"))
	}
	j := &Jail{Process: process}
	stop := context.AfterFunc(ctx, process.Kill)
	err = j.receive(control, spec)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		j.Kill()
		j.release()
		j.FUSE.Close()
		return nil, explain(err, os.DirFS("/"))
	}
	go func() {
		<-j.Done()
		j.release()
	}()
	return j, nil
}

// Probe makes a jail with no program, and says how to mend what stands in the way.
func Probe(ctx context.Context, spec Spec) error {
	j, err := Start(ctx, spec)
	if err == nil {
		j.FUSE.Close()
		// The kernel takes longer over the end of a jail than over its start.
		go j.Kill()
	}
	return err
}

// The options that come before the files in the role's arguments.
const (
	optionTap      = "--tap"
	optionImage    = "--image"
	optionLandlock = "--landlock"
)

func command(spec Spec, control *os.File) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", Role)
	cmd.Args[0] = "sbx"
	for option, set := range map[string]bool{optionTap: spec.Tap, optionImage: spec.Image != nil, optionLandlock: spec.Landlock} {
		if set {
			cmd.Args = append(cmd.Args, option)
		}
	}
	for _, f := range spec.Files {
		cmd.Args = append(cmd.Args, string(f.Access), f.Source, f.Path)
	}
	cmd.Args = append(append(cmd.Args, "--"), spec.Args...)
	cmd.Env = append([]string{}, spec.Env...)
	cmd.Stdout, cmd.Stderr = spec.Output, spec.Output
	if spec.Image != nil {
		cmd.Stdin = spec.Image
	}
	cmd.ExtraFiles = append([]*os.File{control, spec.Lock}, spec.Inherit...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if spec.Landlock {
		cmd.Dir = spec.Dir
		return cmd
	}
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
	// The user's own IDs, and so the groups that open /dev/kvm, stay in force.
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	return cmd
}

// receive reads what Main sends: one byte with the descriptors once all is set
// up, then the text of an error or the end of the stream, which exec brings.
func (j *Jail) receive(control *net.UnixConn, spec Spec) error {
	var wanted []**os.File
	if spec.Tap {
		wanted = append(wanted, &j.link.File)
	}
	if !spec.Landlock {
		wanted = append(wanted, &j.root)
	}
	if slices.ContainsFunc(spec.Files, func(f File) bool { return f.Access == Served }) {
		wanted = append(wanted, &j.FUSE)
	}
	first, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4*len(wanted)))
	n, rightsLen, _, _, _ := control.ReadMsgUnix(first, rights)
	if n <= 0 {
		return fmt.Errorf("the sandbox's set-up ended early (%v)", j.Err()) //nolint:errorlint // it may be nil
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:rightsLen]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	for i, fd := range fds {
		*wanted[i] = os.NewFile(uintptr(fd), "jail")
	}
	text, err := io.ReadAll(control)
	switch {
	case err != nil:
		return err
	case len(text) > 0:
		return parseSetupError(string(text))
	case len(fds) < len(wanted):
		return errors.New("the sandbox's descriptors did not arrive; too many files may be open")
	}
	return nil
}

func (j *Jail) release() {
	j.root.Close()
	j.link.Close()
}

// Link carries the frames that the program reads from and writes to [Tap].
func (j *Jail) Link() link.Link { return j.link }

// Create makes a new file in the program's root.
func (j *Jail) Create(name string) (*os.File, error) {
	return j.open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
}

// open follows no symbolic link: the program could aim one at the host's files.
func (j *Jail) open(name string, flags int) (*os.File, error) {
	root, err := j.root.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var openErr error
	if err := root.Control(func(dir uintptr) {
		fd, openErr = unix.Openat(int(dir), name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	}); err != nil {
		return nil, errEnded
	}
	if openErr != nil {
		return nil, &os.PathError{Op: "open in the sandbox", Path: name, Err: openErr}
	}
	return os.NewFile(uintptr(fd), name), nil
}

var errEnded = errors.New("the process has ended")

// Connect connects to a Unix socket in the program's root, waiting until the
// program listens on it.
func (j *Jail) Connect(ctx context.Context, name string) (net.Conn, error) {
	for pause := 200 * time.Microsecond; ; pause = min(pause*5/4, 20*time.Millisecond) {
		conn, err := j.dial(ctx, name)
		if err == nil {
			return conn, nil
		}
		if !unixsock.Absent(err) && !errors.Is(err, errEnded) {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-j.Done():
			return nil, fmt.Errorf("%w (%v)", errEnded, j.Err()) //nolint:errorlint // it may be nil
		case <-time.After(pause):
		}
	}
}

func (j *Jail) dial(ctx context.Context, name string) (net.Conn, error) {
	socket, err := j.open(name, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	if info, err := socket.Stat(); err != nil || info.Mode().Type() != os.ModeSocket {
		return nil, fmt.Errorf("%s in the sandbox is not a socket", name)
	}
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", socket.Fd()))
}
