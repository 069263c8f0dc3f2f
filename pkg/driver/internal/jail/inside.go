package jail

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A program that imports a driver need know nothing of the role.
func init() {
	if len(os.Args) > 1 && os.Args[0] == "sbx" && os.Args[1] == Role {
		os.Exit(Main(os.Args[2:]))
	}
}

// Main sets up the namespaces that [Start] made and becomes the program. args
// are those after [Role]. It returns an exit status only if no program runs.
func Main(args []string) int {
	options := map[string]bool{}
	for ; len(args) > 0 && args[0] != "--" && strings.HasPrefix(args[0], "--"); args = args[1:] {
		options[args[0]] = true
	}
	// Anywhere else, the set-up would cover the caller's own mounts.
	if os.Getpid() != 1 && !options[optionLandlock] {
		fmt.Fprintln(os.Stderr, "sbx: this role is for the sandbox of a microVM's runtime; `sbx create` makes one")
		return 2
	}
	// Privileges and the death signal belong to a thread: the one that calls exec.
	runtime.LockOSThread()
	unix.CloseOnExec(controlFD)
	if failure := enter(options, args); failure != nil {
		_, _ = unix.Write(controlFD, []byte("\x00"+failure.encode())) // if the parent is gone, nobody asks
		return 1
	}
	return 0
}

func enter(options map[string]bool, args []string) (failure *setupError) {
	var files []File
	for ; len(args) > 3 && args[0] != "--"; args = args[3:] {
		files = append(files, File{Access: Access(args[0]), Source: args[1], Path: args[2]})
	}
	if len(args) == 0 || args[0] != "--" {
		return &setupError{stepProgram, errors.New("bad arguments")}
	}
	program := args[1:]

	var rights []byte
	if options[optionLandlock] {
		if err := restrictTo(files); err != nil {
			return &setupError{stepFiles, err}
		}
	} else {
		fds, failure := setUpNamespaces(files, options[optionTap])
		if failure != nil {
			return failure
		}
		rights = unix.UnixRights(fds...)
	}
	// This fails if the parent died before the death signal was set.
	if err := unix.Sendmsg(controlFD, []byte{0}, rights, nil, unix.MSG_NOSIGNAL); err != nil {
		return &setupError{stepProgram, err}
	}
	if len(program) == 0 {
		return nil
	}
	if options[optionImage] {
		if err := filterCalls(); err != nil {
			return &setupError{stepProgram, err}
		}
	}
	return &setupError{stepProgram, execute(program)}
}

// setUpNamespaces gives the descriptors for the parent, of which there may be the tap, the root and the FUSE device.
func setUpNamespaces(files []File, withTap bool) (fds []int, _ *setupError) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, &setupError{stepNamespaces, err}
	}
	if withTap {
		tap, failure := makeNetwork()
		if failure != nil {
			return nil, failure
		}
		fds = append(fds, tap)
	}
	more, failure := makeRoot(files)
	if failure != nil {
		return nil, failure
	}
	if err := dropPrivileges(); err != nil {
		return nil, &setupError{stepNamespaces, err}
	}
	return append(fds, more...), nil
}

// dropPrivileges sees to it that the next exec, and any after it, grants no capability.
func dropPrivileges() error {
	const noRoot, noRootLocked = 1 << 0, 1 << 1
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the last that this kernel has
		} else if err != nil {
			return err
		}
	}
	return errors.Join(
		unix.Prctl(unix.PR_SET_SECUREBITS, noRoot|noRootLocked, 0, 0, 0),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0),
	)
}

func execute(program []string) error {
	for tries := 0; ; tries++ {
		err := unix.Exec(program[0], program, os.Environ())
		// A program that was just written can be open in a child that another
		// thread forked meanwhile, until that child's own exec.
		if !errors.Is(err, unix.ETXTBSY) || tries == 100 {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}
