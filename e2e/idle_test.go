package e2e

import (
	"context"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func idlePauses(h *rig.Host, name string) int {
	return strings.Count(h.Sbx("logs", name), "having been idle")
}

// silentCommand checks that a command outlasts the idle limit, and that a full period follows it.
func silentCommand(h *rig.Host, name string, seconds int) {
	h.Sbx("ttl", name, "--idle", "2s")
	began := time.Now()
	h.Expect(name, fmt.Sprintf("sleep %d; echo finished", seconds), "finished")
	earliest := began.Add(time.Duration(seconds+2) * time.Second)
	h.Eventually("it sleeps under ls", func() bool {
		time.Sleep(100 * time.Millisecond)
		return strings.Contains(h.States(), name+"=paused")
	})
	if early := time.Until(earliest); early > 0 {
		h.T.Errorf("paused %s early", early)
	}
}

func TestIdle(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	model, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer model.Close()
	_, modelPort, _ := net.SplitHostPort(model.Addr().String())
	h.Sbx("create", "api", "--host-port", modelPort)
	if w := h.Info("api"); w.IdleMS != 30*60_000 || w.IdlePauseAt == nil || w.ExpiresAt != nil || w.OnExpire != "pause" {
		t.Fatalf("the defaults are %+v", w)
	}
	server := h.Sh("api", "setsid sh -c 'while sleep 5; do :; done' </dev/null >/dev/null 2>&1 & echo $!")

	t.Run("a silent command finishes, and ls and events keep nothing awake", func(t *testing.T) {
		h := h.In(t)
		c, states := h.Client(), make(chan api.Workspace, 1000)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			defer close(states)
			for e, err := range c.Events(ctx, api.EventsRequest{Measure: true}) {
				if err == nil && e.Workspace != nil {
					if states <- *e.Workspace; e.Workspace.State == api.Paused {
						return
					}
				}
			}
		}()
		silentCommand(h, "api", 8)
		rig.Equal(t, "idle pauses", idlePauses(h, "api"), 1)
		measured, last := false, api.Workspace{}
		for last = range states {
			measured = measured || last.Activity != nil && last.Activity.Sessions == 1 && last.Activity.MemoryBytes > 0
		}
		if !measured || last.State != api.Paused || last.IdlePauseAt != nil {
			t.Errorf("measured is %v, and the last event has %+v", measured, last)
		}
	})

	t.Run("a detached build stays awake, and then it sleeps with no daemon", func(t *testing.T) {
		h := h.In(t)
		h.Sh("api", "setsid sh -c 'timeout 5 sh -c \"while :; do :; done\"; date +%s >/tmp/built' </dev/null >/dev/null 2>&1 &")
		h.Daemon().Signal(syscall.SIGKILL)
		h.Eventually("its processes have gone", func() bool {
			time.Sleep(200 * time.Millisecond)
			return len(h.Processes()) == 0
		})
		rig.Equal(t, "state", h.States(), "api=paused")
		h.Sbx("ttl", "api", "--idle", "off")
		h.Expect("api", "test $(cat /tmp/built) -lt $(($(date +%s) - 1)) && echo built", "built")
	})

	t.Run("an agent that waits on the network stays awake", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("resume", "api")
		h.Sbx("ttl", "api", "--idle", "3s")
		before := idlePauses(h, "api")
		agent := fmt.Sprintf("exec 3<>/dev/tcp/host.sbx.internal/%s; while read -r answer <&3; do :; done", modelPort)
		h.Sh("api", "setsid bash -c '"+agent+"' </dev/null >/dev/null 2>&1 &")
		rig.Must(t, model.(*net.TCPListener).SetDeadline(time.Now().Add(time.Minute)))
		conn, err := model.Accept()
		rig.Must(t, err)
		defer conn.Close()
		for range 10 {
			fmt.Fprintln(conn, "token")
			time.Sleep(500 * time.Millisecond)
		}
		rig.Equal(t, "idle pauses", idlePauses(h, "api"), before)
		// An open connection that has gone quiet is not work.
		awaitState(h, "api", api.Paused)
		h.Sbx("ttl", "api", "--idle", "off")
		h.Sbx("resume", "api")
	})

	t.Run("sessions that open during the pause just work", func(t *testing.T) {
		h := h.In(t)
		proceed := h.Arm("idle-pause", "wait")
		h.Sbx("ttl", "api", "--idle", "1s")
		h.AwaitStep("idle-pause")
		var waits []func() rig.Result
		for range 5 {
			waits = append(waits, h.Start(h.Command("exec", "api", "--", "sh", "-c", "kill -0 "+server+" && echo alive")))
		}
		rig.Equal(t, "state", h.States(), "api=running")
		time.Sleep(300 * time.Millisecond)
		proceed()
		for _, wait := range waits {
			if r := wait(); r.Code != 0 || r.Stdout != "alive\n" {
				t.Error(r)
			}
		}
	})

	t.Run("nothing that looks waits for a stuck supervisor", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("ttl", "api", "--idle", "off")
		h.Sbx("resume", "api")
		supervisor := h.ProcessesOf("api")[0]
		supervisor.Signal(syscall.SIGSTOP)
		defer supervisor.Signal(syscall.SIGCONT)
		if w := h.Info("api"); w.State != api.Running || w.IdleMS != 0 || w.IdlePauseAt != nil {
			t.Errorf("got %+v", w)
		}
		for e, err := range h.Client().Events(t.Context(), api.EventsRequest{Measure: true}) {
			if rig.Must(t, err); e.Type == api.EventSynced {
				break
			}
		}
	})
}
