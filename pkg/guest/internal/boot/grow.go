package boot

import (
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// growDisk makes the writable file system fill a device that has been enlarged.
// It only logs a failure: the guest is then as it was, and tries again at its next boot.
func growDisk() {
	if err := grow(diskDevice, "/disk"); err != nil {
		log.Printf("grow the disk: %v", err)
	}
}

func grow(device, mounted string) error {
	const (
		blockSize = 4096
		resizeFS  = 0x40086610 // EXT4_IOC_RESIZE_FS
	)
	dev, err := os.Open(device)
	if err != nil {
		return err
	}
	defer dev.Close()
	super := make([]byte, 1024)
	if _, err := dev.ReadAt(super, 1024); err != nil {
		return err
	}
	size, err := dev.Seek(0, io.SeekEnd)
	blocks := uint64(size / blockSize)
	if has := uint64(binary.LittleEndian.Uint32(super[0x4:])) | uint64(binary.LittleEndian.Uint32(super[0x150:]))<<32; err != nil || has >= blocks {
		return err
	}
	dir, err := os.Open(mounted)
	if err != nil {
		return err
	}
	defer dir.Close()
	// With no thread to clear inode tables later, ext4 would write all the new ones now.
	remount := func(options string) error {
		return unix.Mount("", mounted, "", unix.MS_REMOUNT|unix.MS_NOATIME, options)
	}
	if err := remount("init_itable"); err != nil {
		return err
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), resizeFS, uintptr(unsafe.Pointer(&blocks)))
	if err := remount("noinit_itable"); err != nil || errno == 0 {
		return err
	}
	return fmt.Errorf("resize to %d blocks: %w", blocks, errno)
}
