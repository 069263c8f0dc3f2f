package supervisor

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"net"
	"os"
	"sync"
	"testing"

	"sbx/internal/base/link"
	"sbx/internal/state/audit"
	"sbx/internal/state/layout"
	"sbx/internal/sys/unixsock"
	"sbx/workspace/internal/netproc"
	"sbx/workspace/internal/supervisorapi"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fakeMachine makes directories where a real one would save a guest.
type fakeMachine struct {
	// saving runs in the middle of each capture, and can fail it.
	saving func(context.Context) error
	frozen bool
	kill   sync.Once
	done   chan struct{}
}

func (m *fakeMachine) Link() link.Link       { return nil }
func (m *fakeMachine) Kill()                 { m.kill.Do(func() { close(m.done) }) }
func (m *fakeMachine) Done() <-chan struct{} { return m.done }

func (m *fakeMachine) Run(context.Context) error {
	m.frozen = false
	return nil
}

func (m *fakeMachine) Snapshot(ctx context.Context, disk, memory string) error {
	return errors.Join(os.Mkdir(disk, 0o700), os.Mkdir(memory, 0o700), m.saving(ctx))
}

func (m *fakeMachine) Suspend(ctx context.Context, memory string) error {
	err := errors.Join(os.Mkdir(memory, 0o700), m.saving(ctx))
	m.frozen = err == nil
	return err
}

func (m *fakeMachine) killed() bool {
	select {
	case <-m.done:
		return true
	default:
		return false
	}
}

// A deadNetwork reaches no guest.
type deadNetwork struct{ guestNetwork }

func (deadNetwork) DialGuest(context.Context, uint16) (net.Conn, error) { return nil, net.ErrClosed }
func (deadNetwork) SetPolicy(netproc.Policy) error                      { return nil }
func (deadNetwork) Traffic() uint64                                     { return 0 }
func (deadNetwork) Done() <-chan struct{}                               { return nil }
func (deadNetwork) Close() error                                        { return nil }

// running gives a supervisor as it is after its start, with a guest that has cut its agent off.
func running(t *testing.T) (*supervisor, *fakeMachine) {
	t.Helper()
	stack := deadNetwork{}
	gone := make(chan struct{})
	close(gone)
	m := &fakeMachine{saving: func(context.Context) error { return nil }, done: make(chan struct{})}
	s := &supervisor{
		Config: supervisorapi.Config{Name: "w", Home: layout.Home(t.TempDir()), Dir: layout.Workspace(t.TempDir())},
		log:    slog.New(slog.DiscardHandler), machineLock: make(chan struct{}, 1), ended: make(chan struct{}),
		key: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), machine: m, network: stack,
		agent:       &agent{network: stack, gone: gone, lock: make(chan struct{}, 1)},
		guestEvents: audit.NewThrottle(""), usage: newUsage(), git: newGitWatch(),
	}
	s.record.Driver = "fake"
	s.ending, s.announce = context.WithCancelCause(t.Context())
	must(t, errors.Join(os.Mkdir(string(s.Dir.Machine()), 0o700), os.WriteFile(s.Dir.Unclean(), nil, 0o600)))
	return s, m
}

// A pending request has been read by the supervisor.
type pending struct {
	*supervisorapi.Channel
	t      *testing.T
	served chan struct{}
}

func (s *supervisor) ask(t *testing.T, req supervisorapi.Request) pending {
	t.Helper()
	ours, file, err := unixsock.Pair()
	must(t, err)
	t.Cleanup(func() { ours.Close() })
	theirs, err := unixsock.Adopt(file)
	must(t, err)
	p := pending{supervisorapi.NewChannel(ours), t, make(chan struct{})}
	go func() {
		defer close(p.served)
		s.serve(supervisorapi.NewChannel(theirs))
	}()
	must(t, p.Send(req))
	must(t, p.Receive(new(supervisorapi.Reply)))
	return p
}

// result waits until the request has been served, and counts its notices.
func (p pending) result() (notices int, _ error) {
	p.t.Helper()
	<-p.served
	for {
		var r supervisorapi.Reply
		switch must(p.t, p.Receive(&r)); {
		case r.Error != nil:
			return notices, r.Error
		case r.Done:
			return notices, nil
		case r.Notice != "":
			notices++
		}
	}
}
