// Package cgroup limits a process with whichever control groups the host lets
// this user make, of version 1 or 2.
package cgroup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	prefix = "sbx-gvisor-"
	period = 100_000 // microseconds
)

// A Group is a cgroup in each hierarchy that could be used, which may be none.
type Group struct {
	// dirs are locked for as long as they are wanted.
	dirs []*os.File
	cpu  bool
}

// New makes a group with the given limits, as far as the host allows. Zero CPUs is no limit.
func New(cpus int, memoryBytes int64) *Group {
	own, _ := os.ReadFile("/proc/self/cgroup") // Without it there are no cgroups.
	return newIn(places("/sys/fs/cgroup", string(own)), cpus, memoryBytes)
}

// A place is a directory under which a group for some controllers can be tried.
type place struct {
	dir         string
	unified     bool
	controllers []string
}

func places(root, own string) (found []place) {
	for line := range strings.Lines(own) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		switch {
		case len(fields) != 3 || strings.Contains(fields[2], ".."):
		case fields[1] == "":
			// Version 2 gives no controllers to the children of a group that has
			// processes, so the new group goes beside this one.
			dir := filepath.Join(root, filepath.Dir(fields[2]))
			enabled, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
			found = append(found, place{dir, true, strings.Fields(string(enabled))})
		default:
			found = append(found, place{filepath.Join(root, fields[1], fields[2]), false, strings.Split(fields[1], ",")})
		}
	}
	return found
}

func newIn(places []place, cpus int, memoryBytes int64) *Group {
	g := &Group{}
	for _, p := range places {
		cpu, memory := cpus > 0 && slices.Contains(p.controllers, "cpu"), slices.Contains(p.controllers, "memory")
		if !cpu && !memory {
			continue
		}
		dir, err := claim(p.dir)
		if err != nil {
			continue
		}
		g.dirs = append(g.dirs, dir)
		if p.unified {
			cpu = cpu && set(dir, "cpu.max", fmt.Sprint(cpus*period, " ", period)) == nil
		} else {
			cpu = cpu && set(dir, "cpu.cfs_period_us", period) == nil && set(dir, "cpu.cfs_quota_us", cpus*period) == nil
		}
		if g.cpu = g.cpu || cpu; memory {
			// The sandbox watches its own memory too, so it can do without this.
			_ = set(dir, map[bool]string{true: "memory.max", false: "memory.limit_in_bytes"}[p.unified], memoryBytes)
		}
	}
	return g
}

// claim makes a locked group, after removing those that killed supervisors left.
func claim(parent string) (*os.File, error) {
	if err := unix.Access(filepath.Join(parent, "cgroup.procs"), unix.W_OK); err != nil {
		return nil, err
	}
	// This lock covers the moment between making a group and locking it.
	above, err := locked(parent, 0)
	if err != nil {
		return nil, err
	}
	defer above.Close()
	names, _ := above.Readdirnames(0) // One that is missed is removed next time.
	for _, name := range names {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		if stale, err := locked(filepath.Join(parent, name), unix.LOCK_NB); err == nil {
			remove(stale)
		}
	}
	dir := filepath.Join(parent, prefix+strings.ToLower(rand.Text()[:12]))
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	return locked(dir, unix.LOCK_NB)
}

func locked(dir string, flags int) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|flags); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func remove(dir *os.File) {
	_ = unix.Rmdir(dir.Name()) // The kernel refuses while it has processes.
	dir.Close()
}

func set(dir *os.File, file string, value any) error {
	return os.WriteFile(filepath.Join(dir.Name(), file), fmt.Append(nil, value), 0o644)
}

func (g *Group) LimitsCPU() bool { return g.cpu }

// Add moves a process in. Children that it already has stay where they are.
func (g *Group) Add(pid int) error {
	for _, dir := range g.dirs {
		if err := set(dir, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return fmt.Errorf("limit the sandbox: %w", err)
		}
	}
	return nil
}

// Remove deletes the group, whose processes have ended. A nil group is none.
func (g *Group) Remove() {
	if g == nil {
		return
	}
	for _, dir := range g.dirs {
		remove(dir)
	}
	g.dirs = nil
}
