package microvm

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/payload"
)

// Initramfs gives the boot modules of a disk directory followed by this
// build's agent. It is in memory, so that a workspace boots on a full host disk.
func Initramfs(disk string) (*os.File, error) {
	modules, err := os.Open(filepath.Join(disk, BootModulesFile))
	if err != nil {
		return nil, err
	}
	defer modules.Close()
	fd, err := unix.MemfdCreate("initramfs", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "initramfs")
	w := bufio.NewWriterSize(f, 1<<20)
	_, err = io.Copy(w, modules)
	if err := errors.Join(err, payload.Initramfs(w), w.Flush()); err != nil {
		f.Close()
		return nil, fmt.Errorf("build the initramfs: %w", err)
	}
	return f, nil
}

// KernelArgs gives the kernel's command line, with the driver's own arguments in it.
func KernelArgs(own string, agentKey []byte) (string, error) {
	agent, err := payload.KernelArgs(agentKey)
	if err != nil {
		return "", err
	}
	// For tests in an emulated machine, whose processor a guest cannot wholly trust.
	if extra := os.Getenv("SBX_TEST_KERNEL_ARGS"); extra != "" {
		own += " " + extra
	}
	// A panic ends the runtime, so that the workspace shows as stopped instead of hanging.
	// Docker's init script would move every cgroup controller to version 1, where Docker then does not look.
	// A tmpfs as the first root may fill only half of the memory, which in the smallest guest is less than the agent.
	return "console=ttyS0 quiet panic=-1 cgroup_no_v1=all rootfstype=ramfs cryptomgr.notests random.trust_cpu=on " + own + " " + agent, nil
}
