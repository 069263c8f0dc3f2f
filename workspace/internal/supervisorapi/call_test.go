package supervisorapi

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/internal/sys/lock"
	"sbx/internal/sys/unixsock"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func lockedDir(t *testing.T) (layout.Workspace, *os.File) {
	t.Helper()
	dir := layout.Workspace(t.TempDir())
	held, err := lock.Try(dir.Lock())
	must(t, err)
	t.Cleanup(func() { held.Close() })
	return dir, held
}

// fakeSupervisor reads one request, runs serve, and exits.
func fakeSupervisor(t *testing.T, serve func(c *Channel)) layout.Workspace {
	t.Helper()
	dir, held := lockedDir(t)
	l, err := unixsock.Listen(dir.Socket())
	must(t, err)
	done := make(chan struct{})
	t.Cleanup(func() {
		l.Close()
		<-done
	})
	go func() {
		defer close(done)
		defer held.Close()
		conn, err := l.AcceptUnix()
		if err != nil {
			return
		}
		defer conn.Close()
		if c := NewChannel(conn); c.Receive(new(Request)) == nil {
			serve(c)
		}
	}()
	return dir
}

// send ignores a failure, which the test sees at the other end.
func send(c *Channel, replies ...Reply) {
	for _, r := range replies {
		_ = c.Send(r)
	}
}

func client() Client { return Client{Processes{}} }

func TestNoticesAndProgressComeBeforeTheError(t *testing.T) {
	dir := fakeSupervisor(t, func(c *Channel) {
		send(c, Reply{}, Reply{Notice: "100%"}, Reply{Progress: &progress.Event{Output: "out"}})
		_, _ = io.WriteString(c, `{"from_a_newer_build":1}`)
		c.Finish(problem.New(problem.NoRoom, "full").Next("hint"))
	})
	var events []progress.Event
	err := client().Ready(progress.With(t.Context(), func(e progress.Event) { events = append(events, e) }), dir)
	if !problem.Is(err, problem.NoRoom) || problem.From(err).Hint != "hint" || !slices.Equal(events, []progress.Event{{Notice: "100%"}, {Output: "out"}}) {
		t.Errorf("it gave %v after %+v", err, events)
	}
}

func TestASupervisorThatGoesHasLetGoOfTheWorkspace(t *testing.T) {
	for name, c := range map[string]struct {
		serve func(*Channel)
		want  error
	}{
		"before it greets":  {func(*Channel) {}, ErrGone},
		"before the result": {func(c *Channel) { send(c, Reply{}) }, ErrGone},
		"within a reply":    {func(c *Channel) { _, _ = io.WriteString(c, `{}{"done":tr`) }, ErrGone},
		"after the pause": {func(c *Channel) {
			send(c, Reply{}, Reply{Done: true})
			_, _ = io.Copy(io.Discard, c)
		}, nil},
	} {
		dir := fakeSupervisor(t, c.serve)
		err := client().Pause(t.Context(), dir)
		if running, _ := Running(dir); !errors.Is(err, c.want) || running {
			t.Errorf("%s: it gave %v, and running is %v", name, err, running)
		}
	}
	if err := client().Ready(t.Context(), layout.Workspace(t.TempDir())); !errors.Is(err, ErrGone) {
		t.Errorf("with no supervisor it gave %v", err)
	}
}

func TestAStuckSupervisorIsNotTakenForGone(t *testing.T) {
	t.Setenv("SBX_TIMEOUT_SCALE", "0.01")
	deaf, _ := lockedDir(t)
	mute, _ := lockedDir(t)
	l, err := unixsock.Listen(mute.Socket())
	must(t, err)
	defer l.Close()
	for _, dir := range []layout.Workspace{deaf, mute} {
		if err := client().Ready(t.Context(), dir); !errors.Is(err, ErrStuck) || !problem.Is(err, problem.Unavailable) {
			t.Errorf("it gave %v", err)
		}
	}
	if err := (Processes{}).Launch(t.Context(), Config{Dir: deaf}); !errors.Is(err, lock.ErrHeld) {
		t.Errorf("a second launch gave %v", err)
	}
}

func TestCancelingReachesTheSupervisor(t *testing.T) {
	told := make(chan struct{})
	dir := fakeSupervisor(t, func(c *Channel) {
		send(c, Reply{}, Reply{Notice: "working"})
		<-c.WhileOpen(context.Background()).Done()
		close(told)
		c.Finish(nil)
	})
	cause := errors.New("interrupted")
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	err := client().Snapshot(progress.With(ctx, func(progress.Event) { cancel(cause) }), dir, "")
	if <-told; !errors.Is(err, cause) {
		t.Errorf("it gave %v", err)
	}
}

func TestAnArchiveFollowsItsRequest(t *testing.T) {
	archive := strings.Repeat("{archive}", 1<<17)
	write := func(w io.Writer) error {
		_, err := io.WriteString(w, archive)
		return err
	}
	must(t, client().Unpack(t.Context(), fakeSupervisor(t, func(c *Channel) {
		send(c, Reply{}, Reply{Done: true})
		got, err := io.ReadAll(c)
		if string(got) != archive {
			t.Errorf("%d of %d bytes arrived", len(got), len(archive))
		}
		c.Finish(err)
	}), "/w", write))

	err := client().Unpack(t.Context(), fakeSupervisor(t, func(c *Channel) {
		send(c, Reply{}, Reply{Done: true})
		_, _ = c.Read(make([]byte, 1))
		c.Finish(problem.New(problem.NoRoom, "full"))
	}), "/w", write)
	if !problem.Is(err, problem.NoRoom) {
		t.Errorf("a refusal in the middle gave %v", err)
	}
}

func TestAHandedSocketOutlivesTheDaemonsCopy(t *testing.T) {
	dir := fakeSupervisor(t, func(c *Channel) {
		send(c, Reply{}, Reply{Done: true})
		if conn, err := c.ReceiveSocket(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	})
	ours, theirs, err := unixsock.Pair()
	must(t, err)
	defer ours.Close()
	session, err := Dial(t.Context(), dir, 80)
	must(t, err)
	must(t, errors.Join(session.Hand(theirs), theirs.Close(), session.Close()))
	_, err = io.WriteString(ours, "echo")
	must(t, errors.Join(err, ours.CloseWrite()))
	if got, err := io.ReadAll(ours); string(got) != "echo" {
		t.Errorf("the client read %q, %v", got, err)
	}
}

func TestAWaitEndsWhenTheWorkspaceHangs(t *testing.T) {
	t.Setenv("SBX_TIMEOUT_SCALE", "0.02")
	for name, c := range map[string]struct {
		health func(*Channel)
		want   error
	}{
		"the supervisor falls silent": {func(*Channel) {}, ErrStuck},
		"the runtime hangs": {func(c *Channel) {
			send(c, Reply{})
			c.Finish(Stuck(problem.New(problem.Unavailable, "hung").Next("hint")))
		}, ErrStuck},
		"an older supervisor is slow": {func(c *Channel) {
			send(c, Reply{})
			c.Finish(problem.New(problem.Conflict, "too old"))
		}, nil},
	} {
		dir, _ := lockedDir(t)
		l, err := unixsock.Listen(dir.Socket())
		must(t, err)
		defer l.Close()
		next := func() *Channel {
			conn, err := l.AcceptUnix()
			must(t, err)
			t.Cleanup(func() { conn.Close() })
			c := NewChannel(conn)
			must(t, c.Receive(new(Request)))
			return c
		}
		result := make(chan error)
		go func() { result <- client().Snapshot(t.Context(), dir, "") }()
		capture := next()
		send(capture, Reply{})
		if c.health(next()); c.want == nil {
			next()
			capture.Finish(nil)
		}
		if err := <-result; !errors.Is(err, c.want) || err != nil && problem.From(err).Hint == "" {
			t.Errorf("%s: it gave %v", name, err)
		}
	}
}
