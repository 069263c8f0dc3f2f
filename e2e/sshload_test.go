package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/internal/state/layout"
)

func TestManySSHSessions(t *testing.T) {
	workspaces, sessions := rig.Effort(3, 10), rig.Effort(60, 200)
	port := freePort(t)
	h := withSSH(rig.New(t, "SBX_SSH_LISTEN="+port))
	h.Sbx("create", "quiet", "--memory", "512M")
	names := strings.Fields(h.Sbx("fork", "quiet", "busy", "--count", fmt.Sprint(workspaces)))
	h.Sbx("key", "add", h.Output(h.Tool("ssh-keygen", "-yf", layout.Home(h.Home).SSHClientKey())))
	h.Sbx("fork", "quiet", "control")

	// A first daemon, which has served no session, gives the daemon's baseline.
	h.Sbx("daemon", "stop")
	h.Sbx("ls")
	idleDaemon := dumpGoroutines(h.Host, h.Daemon(), layout.Home(h.Home).DaemonCrashLog())
	h.Sbx("ls")
	processes := []rig.Process{h.Daemon()}
	for _, name := range names {
		h.prints("", "sbx-"+name, "true")
		processes = append(processes, h.ProcessesOf(name)[0])
	}
	agentFiles := func(name string) string {
		return h.Sbx("exec", name, "-u", "root", "--", "sh", "-c", "ls /proc/1/fd | wc -l")
	}
	idleAgent := agentFiles("control")
	var baseline []int
	for _, p := range processes {
		baseline = append(baseline, countFiles(p))
	}

	var all []*session
	for i := range sessions {
		// Every other round goes over TCP, through the daemon.
		name := names[i%workspaces]
		args := []string{"sbx-" + name}
		if i/workspaces%2 == 1 {
			args = []string{"-o", "ProxyCommand=none", "-o", "HostName=127.0.0.1", "-p", port, name + "@sbx-" + name}
		}
		all = append(all, converse(h.Host, h.ssh(append(args, fmt.Sprintf("echo $HOSTNAME %d; cat; exit %[1]d", i))...)))
	}
	for i, s := range all {
		s.expect(fmt.Sprint(names[i%workspaces], " ", i))
	}
	for i, s := range all {
		s.echoes(strings.Repeat(fmt.Sprint(i, " "), 1000))
	}
	for _, s := range all {
		s.in.Close()
	}
	for i, s := range all {
		r := s.wait()
		rig.Equal(t, "the exit code and the errors", fmt.Sprint(r.Code, r.Stderr), fmt.Sprint(i, ""))
	}

	for i, p := range processes {
		h.Eventually(fmt.Sprint("descriptors are back at ", baseline[i], " in ", p.Args), func() bool { return countFiles(p) <= baseline[i] })
	}
	for _, name := range names {
		h.Eventually("the agent's descriptors are back at "+idleAgent, func() bool { return agentFiles(name) == idleAgent })
	}
	time.Sleep(time.Second) // for the goroutines of those last commands
	idle := dumpGoroutines(h.Host, h.ProcessesOf("control")[0], layout.Home(h.Home).Workspace("control").SupervisorLog())
	expectAtMost := func(what string, got, idle []string) {
		if len(got) > len(idle) {
			t.Errorf("%s has %d goroutines, and an idle one %d:\n%s", what, len(got), len(idle), strings.Join(got, "\n\n"))
		}
	}
	for i, name := range names {
		expectAtMost(name, dumpGoroutines(h.Host, processes[i+1], layout.Home(h.Home).Workspace(name).SupervisorLog()), idle)
	}
	expectAtMost("the daemon", dumpGoroutines(h.Host, processes[0], layout.Home(h.Home).DaemonCrashLog()), idleDaemon)
	t.Logf("descriptors %v; goroutines: daemon %d, supervisor %d", baseline, len(idleDaemon), len(idle))
}

func countFiles(p rig.Process) int {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID))
	return len(entries)
}

// dumpGoroutines ends a process, and gives the stacks of those of its goroutines that serve connections.
func dumpGoroutines(h *rig.Host, p rig.Process, stderr string) (stacks []string) {
	p.Signal(syscall.SIGQUIT)
	h.Eventually("the process has ended", func() bool { return countFiles(p) == 0 })
	dump := readText(h.T, stderr)
	rig.Must(h.T, os.Truncate(stderr, 0))
	for stack := range strings.SplitSeq(dump, "\n\n") {
		// The runtime and the network stack size their pools of workers by themselves.
		if strings.HasPrefix(stack, "goroutine ") && (strings.Contains(stack, "\nsbx/") || strings.Contains(stack, "/ssh.")) {
			stacks = append(stacks, stack)
		}
	}
	if len(stacks) == 0 {
		h.T.Fatalf("no stacks in %q", dump)
	}
	return stacks
}
