package supervisor

import (
	"context"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/sys/host"
	"sbx/workspace/internal/supervisorapi"
)

func TestASlowCaptureIsToldFromAHungOne(t *testing.T) {
	t.Setenv(timeouts.Variable, "") // its clock is not the host's
	const never = 0
	for name, c := range map[string]struct {
		// second is what happens in each second of two hours.
		second func(s *sample, elapsed time.Duration)
		hungAt time.Duration
	}{
		"nothing": {func(*sample, time.Duration) {}, stillLimit},
		"only the supervisor's own looks": {func(s *sample, _ time.Duration) {
			s.own.Bytes, s.own.CPU = s.own.Bytes+9000, s.own.CPU+time.Millisecond
		}, stillLimit},
		"the runtime writes slowly":    {func(s *sample, _ time.Duration) { s.runtime.Bytes += units.MiB }, never},
		"the supervisor writes slowly": {func(s *sample, _ time.Duration) { s.own.Bytes += units.MiB }, never},
		"it spins":                     {func(s *sample, _ time.Duration) { s.runtime.CPU += time.Second }, barrenLimit},
		"its disk never answers":       {func(s *sample, _ time.Duration) { s.runtime.InDisk = true }, barrenLimit},
		"it flushes 8G for two hours": {func(s *sample, elapsed time.Duration) {
			s.runtime.Bytes, s.own.InDisk = min(int64(elapsed.Seconds()), 8)*units.GiB, true
		}, never},
		"it writes for an hour, and then stops": {func(s *sample, elapsed time.Duration) {
			s.runtime.Bytes = int64(min(elapsed, time.Hour).Seconds()) * units.MiB
		}, time.Hour + stillLimit},
	} {
		var w watch
		var hungAt time.Duration
		now := sample{}
		for elapsed := time.Duration(0); elapsed < 2*time.Hour && hungAt == never; elapsed += time.Second {
			now.at = time.Unix(1, 0).Add(elapsed)
			if c.second(&now, elapsed); w.hungFor(now) > 0 {
				hungAt = elapsed - time.Second
			}
		}
		if hungAt != c.hungAt {
			t.Errorf("%s: taken for hung after %s, not %s", name, hungAt, c.hungAt)
		}
	}
}

// standIn gives s a process that never does anything, as its runtime.
func standIn(t *testing.T, s *supervisor) *exec.Cmd {
	runtime := exec.CommandContext(t.Context(), "sleep", "1000")
	must(t, runtime.Start())
	t.Cleanup(func() { _ = runtime.Wait() })
	s.health.started(host.Process(runtime.Process.Pid))
	return runtime
}

func TestARuntimeThatOwesAnAnswerAndDoesNothingIsReported(t *testing.T) {
	t.Setenv("SBX_TIMEOUT_SCALE", "0.01")
	s, m := running(t)
	standIn(t, s)
	back := make(chan struct{})
	m.saving = func(context.Context) error {
		<-back
		return nil
	}
	capture := s.ask(t, supervisorapi.Request{Op: supervisorapi.OpSnapshot, Dir: t.TempDir() + "/machine"})
	var err error
	for ; err == nil; time.Sleep(50 * time.Millisecond) {
		_, err = s.ask(t, supervisorapi.Request{Op: supervisorapi.OpHealth}).result()
	}
	if !strings.Contains(err.Error(), "has made no progress") {
		t.Errorf("it gave %v", err)
	}
	close(back)
	_, err = capture.result()
	must(t, err)
	_, err = s.ask(t, supervisorapi.Request{Op: supervisorapi.OpReady}).result()
	must(t, err)
}

func TestAStoppedRuntimeIsNotAskedToPauseButIsShutDown(t *testing.T) {
	s, m := running(t)
	runtime := standIn(t, s)
	must(t, runtime.Process.Signal(syscall.SIGSTOP))
	for !s.health.process().Stopped() {
	}
	if _, err := s.ask(t, supervisorapi.Request{Op: supervisorapi.OpPause}).result(); err == nil || !strings.Contains(err.Error(), "is stopped") || m.frozen || m.killed() {
		t.Errorf("a pause gave %v", err)
	}
	if _, err := s.ask(t, supervisorapi.Request{Op: supervisorapi.OpStop}).result(); err != nil || s.health.process().Stopped() {
		t.Errorf("a stop gave %v", err)
	}
}
