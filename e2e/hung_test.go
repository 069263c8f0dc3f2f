package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func TestCommandsOnAHungWorkspaceEndAndLoseNothing(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "a")
	startCounter(h, "a")
	h.Sbx("snapshot", "a", "s")
	session := startSession(h, "a", "cat")
	for i, victim := range []string{"supervisor", "runtime"} {
		process := h.ProcessesOf("a")[i]
		process.Signal(syscall.SIGSTOP)
		cause := fmt.Sprintf("process %d, is stopped", process.PID)
		h.Refused(125, cause, "exec", "a", "--timeout", "3s", "--", "touch", "late")
		commands := [][]string{{"ports", "a"}, {"pause", "a"}, {"fork", "a", "b"}, {"start", "a"}, {"snapshot", "a", "t"}, {"snapshot", "restore", "a", "s"}}
		for _, args := range commands[:rig.Effort(2+i, len(commands))] {
			h.Refused(1, cause, args...)
		}
		process.Signal(syscall.SIGCONT)
		expectCount(h, "a", i+1)
		h.Sh("a", "test ! -e late")
		fmt.Fprintln(session.in, victim)
		session.expect(victim)
		rig.Equal(t, "states", h.States(), "a=running")
		expectNoLeftovers(h)
	}

	// It hangs when the capture has been asked for already.
	runtime := h.ProcessesOf("a")[1]
	disarm := h.Arm("capture-prepared", "wait")
	forking := h.Start(h.Command("fork", "a", "b"))
	h.AwaitStep("capture-prepared")
	runtime.Signal(syscall.SIGSTOP)
	disarm()
	expectIn(h, forking().Stderr, "is stopped")
	runtime.Signal(syscall.SIGCONT)
	expectCount(h, "a", 3)
	rig.Equal(t, "states", h.States(), "a=running")
	expectNoLeftovers(h)

	if os.Getenv("SBX_TEST_LONG") != "" {
		// The supervisor hangs when it has begun a command with a time-out.
		out, stdout := openPipe(t)
		cmd := h.Command("exec", "a", "--timeout", "3s", "--", "sh", "-c", "echo; sleep 1000")
		cmd.Stdout = stdout
		supervisor, running := h.ProcessesOf("a")[0], h.Start(cmd)
		_, err := out.Read(make([]byte, 1))
		rig.Must(t, err)
		supervisor.Signal(syscall.SIGSTOP)
		expectIn(h, running().Stderr, "did not end the command at its time-out")
		supervisor.Signal(syscall.SIGCONT)
	}

	// The host's shutdown keeps the processes, and a stop the unsynced writes.
	runtime.Signal(syscall.SIGSTOP)
	h.ProcessesOf("a")[0].Signal(syscall.SIGTERM)
	awaitState(h, "a", api.Paused)
	expectCount(h, "a", 4)
	h.Sh("a", "echo kept >unsynced")
	for _, p := range h.ProcessesOf("a")[:2] {
		p.Signal(syscall.SIGSTOP)
	}
	if r := h.Try("stop", "a"); r.Code != 0 || strings.Contains(r.Stderr, "lost") {
		t.Errorf("want a clean stop from %s", r)
	}
	h.Expect("a", "cat unsynced", "kept")
}
