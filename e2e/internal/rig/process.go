package rig

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A Process is one that this host's sbx started.
type Process struct {
	PID, Parent int
	Args        []string
}

// Processes finds the daemon and the supervisors by the state directory in
// their environment, with all their descendants, and any orphan that has a file open in it.
func (h *Host) Processes() []Process {
	var all, ours []Process
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		stat := procFile(pid, "stat")
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		if err != nil || len(fields) < 2 || fields[0] == "Z" || pid == os.Getpid() {
			continue
		}
		p := Process{PID: pid, Args: strings.Split(strings.TrimSuffix(procFile(pid, "cmdline"), "\x00"), "\x00")}
		p.Parent, _ = strconv.Atoi(fields[1])
		background := len(p.Args) > 1 && (p.Args[1] == "daemon" || p.Args[1] == "__supervisor")
		if background && strings.Contains("\x00"+procFile(pid, "environ"), "\x00SBX_HOME="+h.Home+"\x00") || h.holdsLock(pid) {
			ours = append(ours, p)
		} else {
			all = append(all, p)
		}
	}
	return withDescendants(ours, all)
}

// holdsLock looks where a runtime has its workspace's lock: among its first descriptors.
func (h *Host) holdsLock(pid int) bool {
	for fd := 3; fd < 8; fd++ {
		if target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, fd)); strings.HasPrefix(target, h.Home+"/") && strings.Contains(target, "supervisor.lock") {
			return true
		}
	}
	return false
}

func withDescendants(roots, others []Process) []Process {
	for i := 0; i < len(roots); i++ {
		for _, p := range others {
			if p.Parent == roots[i].PID {
				roots = append(roots, p)
			}
		}
	}
	return roots
}

func procFile(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(data)
}

// ProcessesOf gives a workspace's supervisor, then its runtime's processes, and last that of its network.
func (h *Host) ProcessesOf(name string) []Process {
	all := h.Processes()
	// One from the pool does not have the name among its arguments.
	at := slices.IndexFunc(all, func(p Process) bool {
		lock, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/3", p.PID))
		return p.IsSupervisor() && (p.Args[2] == name || strings.HasSuffix(lock, "/workspaces/"+name+"/supervisor.lock"))
	})
	if at < 0 {
		return nil
	}
	own := withDescendants([]Process{all[at]}, all)
	if at = slices.IndexFunc(own, Process.IsNetwork); at >= 0 {
		own = slices.Concat(own[:at], own[at+1:], own[at:at+1])
	}
	return own
}

// Daemon gives the running daemon's process.
func (h *Host) Daemon() Process {
	h.T.Helper()
	return Process{PID: JSON[struct{ PID int }](h, "daemon", "status").PID}
}

func (p Process) IsSupervisor() bool { return len(p.Args) > 2 && p.Args[1] == "__supervisor" }
func (p Process) IsNetwork() bool    { return len(p.Args) > 1 && p.Args[1] == "__network" }
func (p Process) IsDaemon() bool     { return len(p.Args) > 2 && p.Args[1] == "daemon" }

// Signal sends a signal to the process, if it is still there.
func (p Process) Signal(sig syscall.Signal) { _ = syscall.Kill(p.PID, sig) }

// PrivateBytes is the memory that the process shares with no other and that no file holds.
func (p Process) PrivateBytes() int64 {
	var total int64
	for line := range strings.Lines(procFile(p.PID, "smaps_rollup")) {
		if fields := strings.Fields(line); len(fields) == 3 && slices.Contains([]string{"Pss_Anon:", "Pss_Shmem:", "Swap:"}, fields[0]) {
			kib, _ := strconv.ParseInt(fields[1], 10, 64)
			total += kib << 10
		}
	}
	return total
}
