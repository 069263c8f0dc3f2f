package tenant

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Role is the first argument of the process that becomes a tenant's daemon.
const Role = "__tenant"

// Main starts as root in a mount namespace of its own, and returns only if it fails. Its
// arguments are the user, a further group, the program, and the directories that the user is to reach.
func Main(args []string) int {
	err := errors.New("this role is for sbx's own use")
	if len(args) > 3 {
		err = become(args[0], args[1], args[2], args[3:])
	}
	fmt.Fprintln(os.Stderr, "sbx:", strings.ReplaceAll(err.Error(), "\n", "; "))
	return 1
}

func become(user, group, program string, dirs []string) error {
	uid, badUser := strconv.Atoi(user)
	gid, badGroup := strconv.Atoi(group)
	if err := errors.Join(badUser, badGroup); err != nil {
		return err
	}
	if err := uncover(dirs); err != nil {
		return fmt.Errorf("root cannot mount the tenant's directories (its container must allow that): %w", err)
	}
	if err := errors.Join(syscall.Setgroups([]int{gid}), syscall.Setgid(uid), syscall.Setuid(uid)); err != nil {
		return fmt.Errorf("become the user %d: %w", uid, err)
	}
	return syscall.Exec(program, daemonArgs(), os.Environ())
}

// uncover lays an empty file system over the first directory on the way to dirs that is closed to
// other users, and mounts dirs in it where they were. So their paths stay, and nothing else is opened.
func uncover(dirs []string) error {
	// Nothing that is mounted here may show on the host.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	sources := make([]*os.File, len(dirs))
	for i, dir := range dirs {
		f, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer f.Close()
		sources[i] = f
	}
	defer syscall.Umask(syscall.Umask(0o022))
	for i, dir := range dirs {
		if err := pave(dir); err != nil {
			return err
		}
		if err := unix.Mount(fmt.Sprint("/proc/self/fd/", sources[i].Fd()), dir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return &os.PathError{Op: "mount", Path: dir, Err: err}
		}
	}
	return nil
}

// pave makes dir, whose path has no links, one that anybody can reach.
func pave(dir string) error {
	if parent := filepath.Dir(dir); parent != dir {
		if err := pave(parent); err != nil {
			return err
		}
	}
	info, err := os.Stat(dir)
	switch {
	case err != nil:
		return os.Mkdir(dir, 0o755)
	case info.Mode().Perm()&0o001 != 0:
		return nil
	}
	return os.NewSyscallError("mount over "+dir, unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755,size=64k"))
}
