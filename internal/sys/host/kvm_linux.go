package host

import (
	"errors"
	"io/fs"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
)

const kvmCreateVM = 0xAE01

// ProbeKVM makes and drops a virtual machine. The error says how to get KVM.
func ProbeKVM() error {
	cpu, err := ReadCPU()
	if err != nil {
		return err
	}
	// Some hosts have a /dev/kvm with no hardware behind it, which runs only
	// kernels that were built for it.
	if runtime.GOARCH == "amd64" && !cpu.Virtualization {
		return problem.New(problem.Unavailable, "the CPU offers no virtualization").
			Next("turn on VT-x or AMD-V in the firmware, or nested virtualization if this host is a VM")
	}
	kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return problem.New(problem.Unavailable, "this user may not open /dev/kvm").
			Next(`run: sudo usermod -aG kvm "$USER"; then log in again and run: sbx daemon stop`)
	case err != nil:
		return problem.New(problem.Unavailable, "KVM is not there: %w", err).
			Next("run: sudo modprobe kvm_intel (or kvm_amd); in a container, pass --device /dev/kvm")
	}
	defer kvm.Close()
	vm, err := unix.IoctlRetInt(int(kvm.Fd()), kvmCreateVM)
	for errors.Is(err, unix.EINTR) {
		vm, err = unix.IoctlRetInt(int(kvm.Fd()), kvmCreateVM)
	}
	if err != nil {
		return problem.New(problem.Unavailable, "KVM cannot make a virtual machine: %w", err).
			Next("stop any other hypervisor, such as VirtualBox, and read dmesg")
	}
	// Tearing a VM down takes tens of milliseconds that nobody need wait for.
	go func() { _ = unix.Close(vm) }()
	return nil
}
