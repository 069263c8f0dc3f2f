package supervisor

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

type request = supervisorapi.Request

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func wantServing(t *testing.T, s *supervisor, m *fakeMachine) {
	t.Helper()
	dir := s.Dir.Machine()
	if m.killed() || m.frozen || machine.HasMemory(dir) || exists(dir.NextMemory()) {
		t.Fatalf("killed %v, frozen %v, memory %v, unfinished memory %v", m.killed(), m.frozen, machine.HasMemory(dir), exists(dir.NextMemory()))
	}
	_, err := s.ask(t, request{Op: supervisorapi.OpReady}).result()
	must(t, err)
}

func wantEnded(t *testing.T, s *supervisor, m *fakeMachine, withMemory bool) {
	t.Helper()
	_, err := machine.ReadMemory(s.Dir.Machine().Memory())
	if !m.killed() || machine.Crashed(s.Dir) || (err == nil) != withMemory {
		t.Fatalf("killed %v, crashed %v, memory: %v", m.killed(), machine.Crashed(s.Dir), err)
	}
	if len(s.machineLock) == 0 || !problem.Is(context.Cause(s.ending), problem.Conflict) {
		t.Errorf("it goes on serving, or its sessions were told %v", context.Cause(s.ending))
	}
}

func TestAnUnknownOperationIsRefused(t *testing.T) {
	s, m := running(t)
	if _, err := s.ask(t, request{Op: "from-a-newer-daemon"}).result(); !problem.Is(err, problem.Conflict) {
		t.Errorf("it gave %v", err)
	}
	wantServing(t, s, m)
}

func TestASnapshotNeedsNoAgent(t *testing.T) {
	s, m := running(t)
	dst := layout.Machine(filepath.Join(t.TempDir(), "machine"))
	if notices, err := s.ask(t, request{Op: supervisorapi.OpSnapshot, Dir: string(dst)}).result(); notices != 1 || err != nil {
		t.Fatalf("it gave %d notices and %v", notices, err)
	}
	record, err := machine.Read(dst)
	must(t, err)
	memory, err := machine.ReadMemory(dst.Memory())
	if must(t, err); record.Driver != "fake" || !bytes.Equal(memory.AgentSeed, s.key.Seed()) {
		t.Errorf("it saved %+v and %+v", record, memory)
	}
	wantServing(t, s, m)
}

func TestPauseAndStopNeedNoAgent(t *testing.T) {
	for _, op := range []string{supervisorapi.OpPause, supervisorapi.OpStop} {
		s, m := running(t)
		if notices, err := s.ask(t, request{Op: op}).result(); notices != 1 || err != nil {
			t.Fatalf("%s gave %d notices and %v", op, notices, err)
		}
		wantEnded(t, s, m, op == supervisorapi.OpPause)
	}
}

func TestAFailedCaptureLeavesTheGuestRunning(t *testing.T) {
	for _, op := range []string{supervisorapi.OpSnapshot, supervisorapi.OpPause} {
		s, m := running(t)
		m.saving = func(context.Context) error { return syscall.ENOSPC }
		dst := layout.Machine(filepath.Join(t.TempDir(), "machine"))
		if _, err := s.ask(t, request{Op: op, Dir: string(dst)}).result(); !problem.Is(err, problem.NoRoom) || exists(dst.Record()) {
			t.Errorf("%s gave %v, or left a record", op, err)
		}
		wantServing(t, s, m)
	}
}

// A guest that ran on with its memory published would later be restored over a disk that has changed.
func TestAPauseThatFailsEitherRunsOnOrEnds(t *testing.T) {
	faults := t.TempDir()
	t.Setenv("SBX_FAULTS", faults)
	for _, c := range []struct {
		step   string
		passes int
		ends   bool
	}{{"sync", 0, false}, {"pause-captured", 0, false}, {"sync", 1, true}, {"pause-published", 0, true}} {
		s, m := running(t)
		must(t, os.WriteFile(filepath.Join(faults, c.step), []byte(strings.Repeat(".", c.passes)+"fail"), 0o600))
		if _, err := s.ask(t, request{Op: supervisorapi.OpPause}).result(); err == nil {
			t.Fatalf("%+v was not reported", c)
		}
		if c.ends {
			wantEnded(t, s, m, true)
		} else {
			wantServing(t, s, m)
		}
	}
}

func TestAHostThatShutsDownStopsWhatCannotPause(t *testing.T) {
	for _, failure := range []error{nil, syscall.ENOSPC} {
		s, m := running(t)
		m.saving = func(context.Context) error { return failure }
		s.operate(t.Context(), s.pauseOrStop, func(err error) { must(t, err) })
		wantEnded(t, s, m, failure == nil)
	}
}

func TestADaemonThatGoesCancelsItsOperation(t *testing.T) {
	s, m := running(t)
	began := make(chan struct{})
	m.saving = func(ctx context.Context) error {
		close(began)
		<-ctx.Done()
		return ctx.Err()
	}
	pause := s.ask(t, request{Op: supervisorapi.OpPause})
	<-began
	// A busy supervisor still greets, and takes what does not need the machine.
	_, err := s.ask(t, request{Op: supervisorapi.OpWatch}).result()
	must(t, err)
	stop := s.ask(t, request{Op: supervisorapi.OpStop})
	stop.Close()
	<-stop.served
	must(t, pause.CloseWrite())
	if _, err := pause.result(); !problem.Is(err, problem.Canceled) {
		t.Errorf("the pause gave %v", err)
	}
	wantServing(t, s, m)
}

func TestASessionThatIsGivenUpKeepsNothingAwake(t *testing.T) {
	s, _ := running(t)
	session := s.ask(t, request{Op: supervisorapi.OpDial})
	must(t, session.Receive(new(supervisorapi.Reply)))
	during := s.usage.read().sessions
	session.Close()
	if <-session.served; during != 1 || s.usage.read().sessions != 0 {
		t.Errorf("there were %d sessions, and then %d", during, s.usage.read().sessions)
	}
}

func TestThePolicyAndItsRecordChangeTogether(t *testing.T) {
	for mode, good := range map[api.EgressMode]bool{api.EgressNone: true, "nonsense": false} {
		s, _ := running(t)
		must(t, errors.Join(os.WriteFile(s.Dir.Record(), []byte("old"), 0o600), os.WriteFile(s.Dir.NextRecord(), []byte("new"), 0o600)))
		_, err := s.ask(t, request{Op: supervisorapi.OpContain, Contain: &supervisorapi.Containment{Egress: api.Egress{Mode: mode}}}).result()
		record, _ := os.ReadFile(s.Dir.Record())
		if (err == nil) != good || (string(record) == "new") != good || (s.Egress.Mode == mode) != good {
			t.Errorf("%s gave %v, with the %s record and the mode %q", mode, err, record, s.Egress.Mode)
		}
	}
}
