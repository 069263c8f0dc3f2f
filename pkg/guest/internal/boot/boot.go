// Package boot takes a microVM from its initramfs to a running system, and
// does what else only the owner of a kernel may do.
package boot

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// A Machine is a microVM that has booted.
type Machine struct {
	disk *os.File // the writable disk, which no path leads to after the boot
}

// Run boots. It must be called by PID 1, in the initramfs.
func Run() (*Machine, error) {
	var root unix.Statfs_t
	if err := unix.Statfs("/", &root); err != nil || (root.Type != unix.TMPFS_MAGIC && root.Type != unix.RAMFS_MAGIC) {
		return nil, errors.New("the root is not an initramfs")
	}
	for _, m := range []mount{procMount(), devMount()} {
		if err := m.do(); err != nil {
			return nil, err
		}
	}
	if err := loadModules(); err != nil {
		return nil, err
	}
	disk, err := mountRoot()
	if err != nil {
		return nil, err
	}
	mountContainerStores()
	if err := switchRoot(); err != nil {
		return nil, err
	}
	mountSystem()
	if err := configureNetwork(); err != nil {
		return nil, err
	}
	// The kernel's defaults are too low for editors that watch a large tree,
	// and keep ping from ordinary users.
	sysctl("fs/inotify/max_user_watches", "524288")
	sysctl("fs/inotify/max_user_instances", "1024")
	sysctl("net/ipv4/ping_group_range", "0 2147483647")
	startCPUs()
	return &Machine{disk: disk}, nil
}

// startCPUs starts the processors that the kernel was told to boot without.
func startCPUs() {
	switches, _ := filepath.Glob("/sys/devices/system/cpu/cpu*/online")
	for _, path := range switches {
		if err := os.WriteFile(path, []byte("1"), 0o644); err != nil {
			log.Printf("start a processor: %v", err)
		}
	}
}

func loadModules() error {
	files, _ := filepath.Glob("/modules/*.ko")
	for _, file := range files {
		// A module may be for a processor that this is not. If one that
		// matters failed, a later step says what is missing.
		if err := loadModule(file); err != nil {
			log.Print(err)
		}
	}
	return os.RemoveAll("/modules")
}

// await waits for a driver to announce its device.
func await(path string) error {
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		_, err := os.Stat(path)
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("wait for a device: %w", err)
		}
	}
}

// sysctl is for settings that a kernel may lack.
func sysctl(name, value string) { _ = os.WriteFile("/proc/sys/"+name, []byte(value), 0o644) }
