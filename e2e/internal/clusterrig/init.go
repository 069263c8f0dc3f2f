package clusterrig

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// initRole makes the test program the first process of a PID namespace, whose end is that of all the others.
	initRole = "__init"
	// mountVariable has a directory that it is to mount, as TARGET=SOURCE.
	mountVariable = "SBX_TEST_INIT_MOUNT"
	// ownedVariable names a directory that it is to delete once its descriptor 3 ends, as when the tests are killed.
	ownedVariable = "SBX_TEST_INIT_OWNS"
)

func runInit(args []string) int {
	code, err := supervise(args)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

func supervise(args []string) (int, error) {
	if os.Getpid() != 1 {
		return 0, errors.New("this is not a new PID namespace")
	}
	target, source, _ := strings.Cut(os.Getenv(mountVariable), "=")
	owned, cmd := os.Getenv(ownedVariable), exec.Command(args[0], args[1:]...)
	// The mount may hide it.
	program, err := os.Open(cmd.Path)
	if err != nil {
		return 0, err
	}
	defer program.Close()
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return 0, err
	}
	err = errors.Join(os.Unsetenv(mountVariable), os.Unsetenv(ownedVariable), unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""))
	if source != "" {
		err = errors.Join(err, unix.Mount(source, target, "", unix.MS_BIND, ""))
	}
	if owned != "" {
		syscall.CloseOnExec(3)
	}
	stops := make(chan os.Signal, 1)
	signal.Notify(stops, unix.SIGTERM)
	cmd.Path, cmd.Stdout, cmd.Stderr = fmt.Sprint("/proc/self/fd/", program.Fd()), os.Stdout, os.Stderr
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return 0, err
	}
	go func() { _ = cmd.Process.Signal(<-stops) }()
	if owned != "" {
		go func() {
			_, _ = io.Copy(io.Discard, os.NewFile(3, "lifeline"))
			_ = cmd.Process.Kill()
		}()
		defer os.RemoveAll(owned)
		defer killAll()
	}
	for {
		var status unix.WaitStatus
		if pid, err := unix.Wait4(-1, &status, 0, nil); pid == cmd.Process.Pid {
			return status.ExitStatus() & 0xff, nil
		} else if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
	}
}

// killAll reaches this PID namespace alone, all of whose processes descend from the caller.
func killAll() {
	for {
		_ = unix.Kill(-1, unix.SIGKILL)
		if _, err := unix.Wait4(-1, nil, 0, nil); errors.Is(err, unix.ECHILD) {
			return
		}
	}
}
