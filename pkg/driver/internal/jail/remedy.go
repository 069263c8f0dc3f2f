package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"sbx/internal/base/problem"
	"sbx/internal/sys/apparmor"
)

type step string

const (
	stepNamespaces step = "make a user namespace"
	stepTap        step = "make a tap"
	stepBridge     step = "make a bridge"
	stepFiles      step = "mount the guest's files"
	stepFUSE       step = "mount a FUSE file system"
	stepProgram    step = "run the guest's runtime"
)

// The error of a jail that could not be made has one of these in it, if that is what the host denies.
var (
	ErrNoNamespaces = errors.New("cannot " + string(stepNamespaces))
	ErrNoFUSE       = errors.New("cannot " + string(stepFUSE))
)

// A setupError is the failure of one step of making a jail.
type setupError struct {
	Step step
	Err  error
}

func (e *setupError) Error() string { return fmt.Sprintf("cannot %s: %v", e.Step, e.Err) }
func (e *setupError) Unwrap() error { return e.Err }

func (e *setupError) encode() string {
	var errno syscall.Errno
	errors.As(e.Err, &errno)
	return fmt.Sprintf("%s\n%d\n%v", e.Step, errno, e.Err)
}

// A remoteError is an error of the process in the jail.
type remoteError struct {
	text  string
	errno syscall.Errno
}

func (e remoteError) Error() string { return e.text }
func (e remoteError) Unwrap() error { return e.errno }

func parseSetupError(text string) *setupError {
	name, rest, _ := strings.Cut(strings.TrimPrefix(text, "\x00"), "\n")
	number, message, _ := strings.Cut(rest, "\n")
	cause := remoteError{text: strings.ReplaceAll(message, "\n", "; ")}
	_, _ = fmt.Sscan(number, &cause.errno) // without it the remedy is only less exact
	return &setupError{step(name), cause}
}

// explain adds the remedy that fits the settings of the host whose root is given.
func explain(err error, host fs.FS) error {
	var failure *setupError
	if !errors.As(err, &failure) {
		return err
	}
	setting := func(name string) string {
		value, _ := fs.ReadFile(host, "proc/sys/"+strings.ReplaceAll(name, ".", "/")) // many kernels lack each
		return strings.TrimSpace(string(value))
	}
	// The error is not wrapped: here ENOSPC means a limit on namespaces, not a full disk.
	what := map[step]error{stepNamespaces: ErrNoNamespaces, stepFUSE: ErrNoFUSE}[failure.Step]
	if what == nil {
		what = errors.New("cannot " + string(failure.Step))
	}
	p := problem.New(problem.Unavailable, "%w: %s", what, failure.Err.Error())
	denied := errors.Is(err, fs.ErrPermission)
	switch {
	case failure.Step == stepNamespaces && errors.Is(err, syscall.ENOSPC):
		for _, kind := range []string{"user", "net", "mnt", "pid", "ipc", "uts"} {
			if name := "user.max_" + kind + "_namespaces"; setting(name) == "0" {
				return p.Next("run: sudo sysctl %s=15000", name)
			}
		}
		return p.Next("the host's limit on namespaces is reached; raise it, as `sysctl user` shows it")
	case failure.Step == stepNamespaces && denied && setting("kernel.unprivileged_userns_clone") == "0":
		return p.Next("run: sudo sysctl kernel.unprivileged_userns_clone=1")
	case failure.Step == stepNamespaces && denied && setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
		p.Message += "; AppArmor restricts user namespaces on this host"
		return p.Next("%s", apparmor.Remedy())
	case failure.Step == stepNamespaces:
		return p.Next("allow user namespaces; in a container, pass --security-opt seccomp=unconfined --security-opt apparmor=unconfined")
	case failure.Step == stepTap && denied:
		return p.Next("run: sudo chmod 666 /dev/net/tun; in a container, pass --device /dev/net/tun")
	case failure.Step == stepTap:
		return p.Next("run: sudo modprobe tun; in a container, pass --device /dev/net/tun")
	case failure.Step == stepFUSE && errors.Is(err, syscall.EACCES):
		return p.Next("run: sudo chmod 666 /dev/fuse; in a container, pass --device /dev/fuse")
	case failure.Step == stepFUSE:
		return p.Next("run: sudo modprobe fuse; in a container, pass --device /dev/fuse")
	case failure.Step == stepBridge:
		return p.Next("run: sudo modprobe bridge")
	case failure.Step == stepProgram && denied:
		return p.Next("keep the runtime, $SBX_CACHE and $SBX_HOME on file systems that are not mounted noexec")
	}
	return p
}
