package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	testerID = 1000
	kvmGroup = 108
)

// serve is the emulated machine's init. It does not return.
func serve() {
	err := setUp()
	if err == nil {
		err = runJob()
	}
	if err == nil {
		err = os.WriteFile(passedFile, []byte("yes\n"), 0o644)
	}
	if err != nil {
		fmt.Println("nested:", err)
	}
	unix.Sync()
	panic(unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
}

func setUp() error {
	boot, _ := filepath.Glob("/modules/*.ko")
	for _, step := range []func() error{
		func() error { return insert(boot) },
		mountAll,
		func() error { return load("kvm-amd", "tun", "bridge", "fuse", "xfs") },
		mountReflinks,
		raiseLoopback,
		admitTester,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := errors.Join(os.MkdirAll(target, 0o755), unix.Mount(source, target, kind, flags, options)); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}

func mountAll() error {
	if err := errors.Join(mount("dev", "/dev", "devtmpfs", 0, ""), mount("/dev/vda", "/new", "ext4", unix.MS_NOATIME, "")); err != nil {
		return err
	}
	// A bare chroot would forbid user namespaces.
	if err := errors.Join(unix.Chdir("/new"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot(".")); err != nil {
		return err
	}
	return errors.Join(
		mount("dev", "/dev", "devtmpfs", unix.MS_NOSUID, ""),
		mount("proc", "/proc", "proc", 0, ""),
		mount("sys", "/sys", "sysfs", 0, ""),
		mount("small", smallDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "size=2g"),
		mount("/dev/vdb", "/lib/modules", "ext4", unix.MS_RDONLY, ""),
	)
}

// mountReflinks has nothing to mount if the host could not make an XFS.
func mountReflinks() error {
	if _, err := os.Stat("/dev/vdc"); err != nil {
		return nil
	}
	return errors.Join(mount("/dev/vdc", reflinkDir, "xfs", 0, ""), os.Chown(reflinkDir, testerID, testerID))
}

// load does modprobe's job.
func load(names ...string) error {
	indexes, _ := filepath.Glob("/lib/modules/*/modules.dep")
	if len(indexes) != 1 {
		return fmt.Errorf("the modules disk has %d releases", len(indexes))
	}
	index, err := os.ReadFile(indexes[0])
	if err != nil {
		return err
	}
	var files []string
	for line := range strings.Lines(string(index)) {
		module, needs, _ := strings.Cut(line, ":")
		if name, _, _ := strings.Cut(filepath.Base(module), "."); slices.Contains(names, name) {
			for _, file := range slices.Backward(append([]string{module}, strings.Fields(needs)...)) {
				files = append(files, filepath.Join(filepath.Dir(indexes[0]), file))
			}
		}
	}
	return insert(files)
}

func insert(files []string) error {
	for _, file := range files {
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		flags := 0
		if filepath.Ext(file) != ".ko" {
			flags = unix.MODULE_INIT_COMPRESSED_FILE
		}
		err = unix.FinitModule(int(f.Fd()), "", flags)
		f.Close()
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("load %s: %w", file, err)
		}
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, lo)
}

// admitTester gives the devices the owners and modes that they have on Debian.
func admitTester() error {
	return errors.Join(
		os.Chown("/dev/kvm", 0, kvmGroup), os.Chmod("/dev/kvm", 0o660), os.Chmod("/dev/net/tun", 0o666), os.Chmod("/dev/fuse", 0o666),
		os.Mkdir("/tmp", 0o777), os.Chmod("/tmp", 0o777|fs.ModeSticky),
		os.Mkdir("/etc", 0o755),
		os.WriteFile("/etc/passwd", fmt.Appendf(nil, "tester:x:%d:%[1]d::%s:/bin/sh\n", testerID, homeDir), 0o644),
		filepath.WalkDir(homeDir, func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Lchown(path, testerID, testerID))
		}),
	)
}

func runJob() error {
	text, err := os.ReadFile(jobFile)
	if err != nil {
		return err
	}
	var j job
	if err := json.Unmarshal(text, &j); err != nil {
		return err
	}
	var failures error
	for _, c := range j.Commands {
		fmt.Println("=== PACKAGE", strings.TrimPrefix(c.Dir, sourceDir+"/"))
		failures = errors.Join(failures, runAsTester(c, j.Env))
	}
	return failures
}

func runAsTester(c command, env []string) error {
	child, err := syscall.ForkExec(c.Args[0], c.Args, &syscall.ProcAttr{
		Dir: c.Dir, Env: env, Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: testerID, Gid: testerID, Groups: []uint32{kvmGroup}}},
	})
	if err != nil {
		return fmt.Errorf("start %s: %w", c.Args[0], err)
	}
	// Orphans are reaped on the way.
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case err != nil && !errors.Is(err, unix.EINTR):
			return err
		case pid == child && status.ExitStatus() != 0:
			return fmt.Errorf("%s failed", c.Args[0])
		case pid == child:
			return nil
		}
	}
}
