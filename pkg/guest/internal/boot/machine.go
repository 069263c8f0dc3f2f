package boot

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Emulated reports whether the processor is QEMU's software one.
func (*Machine) Emulated() bool {
	info, _ := os.ReadFile("/proc/cpuinfo")
	return bytes.Contains(info, []byte("QEMU TCG CPU"))
}

// SetClock takes Unix nanoseconds.
func (*Machine) SetClock(nanoseconds int64) error {
	now := unix.NsecToTimespec(nanoseconds)
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return fmt.Errorf("set the clock: %w", err)
	}
	return nil
}

// Reseed makes all random numbers from now on depend on entropy. Merely
// writing it to /dev/urandom would leave forks alike for up to a minute.
func (*Machine) Reseed(entropy []byte) error {
	fd, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("reseed /dev/urandom: %w", err)
	}
	defer unix.Close(fd)
	// struct rand_pool_info: the bits to credit, the length, the bytes.
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	info = append(binary.NativeEndian.AppendUint32(info, uint32(len(entropy))), entropy...)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0])))
	if errno == 0 {
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDRESEEDCRNG, 0)
	}
	if errno != 0 {
		return fmt.Errorf("reseed /dev/urandom: %w", errno)
	}
	return nil
}

// MountVolume mounts the device of a volume, which follow that of the writable disk.
func (*Machine) MountVolume(index int, target string) error {
	device := "/dev/vd" + string(rune('d'+index))
	if err := await(device); err != nil {
		return err
	}
	return mount{device, target, "ext4", unix.MS_NOATIME, "noinit_itable,discard"}.do()
}

// Seal remounts the disk read-only, and the volumes at the given paths. If that
// fails, the next boot replays the journal instead.
func (m *Machine) Seal(volumes []string) {
	for _, target := range append(volumes, "/", fmt.Sprint("/proc/self/fd/", m.disk.Fd())) {
		if err := unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""); err != nil {
			log.Printf("remount %s read-only: %v", target, err)
		}
	}
}

// Halt ends the runtime. A microVM has no power switch, but its runtime exits
// on a reset.
func Halt() error { return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) }
