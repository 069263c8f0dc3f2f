// Package container gives a Compose service its own root and network in a guest. That keeps
// services out of each other's way. It does not protect one from another.
package container

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// CloneFlags are the namespaces that a service gets anew at each start. That of its network lasts.
const CloneFlags = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC

// onSpareThread runs work on a thread that then ends, so work may change the thread for good.
func onSpareThread(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- work()
			return
		}
		// The first thread never ends, and /proc/self shows its namespaces. While it is held, another is taken.
		defer runtime.UnlockOSThread()
		done <- onSpareThread(work)
	}()
	return <-done
}

// Enter runs work in the root and the namespaces of a process, and so does any child that work starts.
// work must not hand its system calls to another goroutine.
func Enter(pid int, work func() error) error {
	var namespaces []*os.File
	for _, kind := range []string{"ipc", "uts", "net", "pid", "mnt"} {
		f, err := os.Open(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
		if err != nil {
			return err
		}
		defer f.Close()
		namespaces = append(namespaces, f)
	}
	return within(namespaces, work)
}

func within(namespaces []*os.File, work func() error) error {
	return onSpareThread(func() error {
		// Threads share their root until they say otherwise.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return fmt.Errorf("unshare the root: %w", err)
		}
		for _, f := range namespaces {
			if err := unix.Setns(int(f.Fd()), 0); err != nil {
				return fmt.Errorf("enter %s: %w", f.Name(), err)
			}
		}
		return work()
	})
}
