package tenant

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/logfile"
)

const self = "/proc/self/exe"

// spawn starts a tenant's daemon, and gives a channel for how that ends. The caller holds the tenant's lock.
func (s *Store) spawn(name string) (<-chan error, error) {
	// The daemon hides its directory's path from tenants, so it must know it by the name that git will use.
	real, unresolved := filepath.EvalSymlinks(string(s.home))
	home := layout.Home(real)
	dir := home.Tenant(name)
	r, err := s.read(name)
	if err := errors.Join(err, unresolved); err != nil {
		return nil, err
	}
	if err := errors.Join(s.shareProgram(), handQuota(dir, r)); err != nil {
		return nil, err
	}
	free := s.lendingIsFree()
	s.lendTemplates(dir, r, func(string) bool { return free })
	crashLog, err := logfile.OpenCrashLog(dir.CrashLog())
	if err != nil {
		return nil, err
	}
	defer crashLog.Close()
	before, err := crashLog.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{Path: home.TenantProgram(), Args: daemonArgs(), Env: environment(home, name, r), Dir: "/", Stderr: crashLog, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if r.UID == 0 {
		err = cmd.Start()
	} else {
		cmd, err = startAs(r.UID, cmd, string(dir), home.TenantsShared())
	}
	if err != nil {
		return nil, err
	}
	exited := make(chan error, 1)
	go func() {
		err := cmd.Wait()
		if said, _ := os.ReadFile(dir.CrashLog()); err != nil && int64(len(said)) > before {
			first, _, _ := strings.Cut(string(said[before:]), "\n")
			err = errors.New(strings.TrimPrefix(first, "sbx: "))
		}
		exited <- err
	}()
	return exited, nil
}

func daemonArgs() []string { return []string{"sbx", "daemon", "run", "--on-demand"} }

// startAs has [Main] become the daemon, as uid and with a way to the directories.
func startAs(uid int, daemon *exec.Cmd, dirs ...string) (*exec.Cmd, error) {
	groups := []int{uid}
	if info, err := os.Stat("/dev/kvm"); err == nil && info.Mode().Perm()&0o066 == 0o060 && info.Sys().(*syscall.Stat_t).Gid != 0 {
		groups = append(groups, int(info.Sys().(*syscall.Stat_t).Gid))
	}
	args := append([]string{"sbx", Role, strconv.Itoa(uid), strconv.Itoa(groups[len(groups)-1]), daemon.Path}, dirs...)
	start := func(attributes *syscall.SysProcAttr) (*exec.Cmd, error) {
		cmd := &exec.Cmd{Path: self, Args: args, Env: daemon.Env, Dir: "/", Stderr: daemon.Stderr, SysProcAttr: attributes}
		return cmd, cmd.Start()
	}
	cmd, err := start(&syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWNS})
	if !errors.Is(err, syscall.EPERM) {
		return cmd, err
	}
	// A container's root often lacks CAP_SYS_ADMIN, and has it in a user namespace.
	same := func(ids ...int) (mappings []syscall.SysProcIDMap) {
		for _, id := range ids {
			mappings = append(mappings, syscall.SysProcIDMap{ContainerID: id, HostID: id, Size: 1})
		}
		return mappings
	}
	return start(&syscall.SysProcAttr{
		Setsid: true, Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWUSER,
		UidMappings: same(0, uid), GidMappings: same(append(groups, 0)...), GidMappingsEnableSetgroups: true,
	})
}

// shareProgram puts this build where tenants can run it, wherever it came from. To their daemons that is an upgrade.
func (s *Store) shareProgram() error {
	s.sharing.Lock()
	defer s.sharing.Unlock()
	ours, err := os.Stat(self)
	if err != nil {
		return err
	}
	path := s.home.TenantProgram()
	if theirs, err := os.Stat(path); err == nil && theirs.Size() == ours.Size() && theirs.ModTime().Equal(ours.ModTime()) {
		return nil
	}
	if err := errors.Join(os.MkdirAll(s.home.TenantsShared(), 0o700), os.Chmod(s.home.TenantsShared(), 0o755)); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(s.home.TenantsShared(), ".next-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	next := filepath.Join(scratch, "sbx")
	if !linkProgram(ours, next) {
		if err := errors.Join(durable.Copy(self, next), os.Chmod(next, 0o755), os.Chtimes(next, ours.ModTime(), ours.ModTime()), durable.Sync(next)); err != nil {
			return err
		}
	}
	return durable.Rename(next, path)
}

// linkProgram saves the copy, and lets all daemons share the program's pages.
func linkProgram(ours fs.FileInfo, to string) bool {
	path, err := os.Executable()
	if err != nil || ours.Mode().Perm()&0o007 != 0o005 || os.Link(path, to) != nil {
		return false
	}
	if linked, err := os.Stat(to); err == nil && os.SameFile(linked, ours) {
		return true
	}
	_ = os.Remove(to) // or else the copy fails
	return false
}
