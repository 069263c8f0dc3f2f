package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sbx/cmd/sbx/internal/detach"
	"sbx/internal/base/problem"
	"sbx/internal/base/termstate"
	"sbx/internal/base/termtext"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	defaultSession = "main"
	// detachLimit is how long the last keys get to reach a guest that may be out of reach.
	detachLimit = time.Second
	// pipeQuiet is how long a session must print nothing, once input from a pipe has ended, to be left.
	pipeQuiet = time.Second
)

var errDetached = errors.New("detached")

func (a *app) attachCommand() *cobra.Command {
	var (
		req        api.ExecRequest
		session    = defaultSession
		keysText   string
		keys       detach.Keys
		background bool
	)
	cmd := &cobra.Command{
		Use:   "attach NAME [SESSION] [flags] [-- ARGV...]",
		Short: "Open or rejoin a shell that lasts, waking the workspace if need be",
		Long: `Open or rejoin a named shell, with its scrollback. It outlives a dropped connection and a pause, and is there in each fork.
SESSION is "main" unless you name another. With ARGV, a new session runs that instead of your shell.

Press Ctrl-\ and then d to detach. The exit code is then 0, and otherwise the shell's own, or 125 for a failure of sbx.`,
		Example: `  sbx attach api
  sbx attach api server -d -- npm run dev`,
		Annotations: map[string]string{passesCodes: "yes"},
		Args: func(cmd *cobra.Command, args []string) (err error) {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, req.Argv = args[:dash], args[dash:]
			}
			if len(args) > 1 {
				session = args[1]
			}
			if keys, err = detach.Parse(keysText); err != nil {
				return err
			}
			return needs(1, "NAME")(cmd, args)
		},
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) (err error) {
			name := args[0]
			if session, err = sessionNamed(ctx, c, name, session); err != nil {
				return err
			}
			if a.askForTerminal(&req); !term.IsTerminal(int(a.stdin.Fd())) {
				req.TTY.Cols, req.TTY.Rows = 0, 0 // A pipe has no say in the size.
			}
			if !background {
				return a.joinSession(ctx, c, name, session, req, keys)
			}
			p, err := c.OpenSession(ctx, name, session, req)
			if err != nil {
				return err
			}
			return a.reportStarted(ctx, c, name, p)
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&req.User, "user", "u", "", "run a new session as this `user` instead of the template's")
	flags.StringVarP(&req.Workdir, "workdir", "w", "", "start a new session in this `directory` instead of the checkout")
	flags.BoolVarP(&background, "detach", "d", false, "only open the session, and print its ID")
	flags.StringVar(&keysText, "detach-keys", detach.Default, "detach with these `keys`, or none")
	return cmd
}

// sessionNamed lets the ID that `sbx ps` shows stand for a session.
func sessionNamed(ctx context.Context, c *client.Client, name, session string) (string, error) {
	if _, err := strconv.ParseUint(session, 10, 31); err != nil {
		return session, nil
	}
	p, err := findJob(ctx, c, name, session)
	if err == nil && p.Session == "" {
		err = problem.New(problem.Conflict, "%d is a job of %s, not a session", p.ID, name).Next("`sbx logs %s --job %d --follow` shows its output", name, p.ID)
	}
	return p.Session, err
}

func (a *app) joinSession(ctx context.Context, c *client.Client, name, session string, req api.ExecRequest, keys detach.Keys) error {
	rejoin := attachLine(name, session)
	joined, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	process, err := c.AttachSession(joined, name, session, req)
	if err != nil {
		return err
	}
	// The live view relays stderr, so there this could arrive after the prompt, on a terminal that is raw by then.
	if term.IsTerminal(int(a.stdin.Fd())) && term.IsTerminal(int(a.stdout.Fd())) && len(keys) > 0 {
		a.progress.clear()
		fmt.Fprintln(a.stdout, termtext.Line(fmt.Sprintf("sbx: session %s of %s; %s detaches", session, name, keys)))
	}
	exit, err := a.showSession(process, keys, leave)
	switch {
	case errors.Is(err, errDetached):
		a.say("sbx: detached; `%s` rejoins", rejoin)
		return nil
	case err == nil:
		return exitCode(exit.Code)
	case joined.Err() != nil:
		return context.Cause(joined)
	}
	// These end the connection, and not the session.
	switch failure := sessionproto.Problem(err); {
	case strings.HasPrefix(failure.Hint, sessionproto.RenamedHint):
		now := strings.TrimPrefix(failure.Hint, sessionproto.RenamedHint)
		return problem.New(failure.Code, "%s is being renamed to %s", name, now).Next("`%s` rejoins the session", attachLine(now, session))
	case strings.HasSuffix(failure.Message, " was paused"):
		return problem.New(failure.Code, "%s", failure.Message).Next("%s; `%s` rejoins the session", failure.Hint, rejoin)
	case strings.Contains(failure.Message, " was lost"):
		return problem.New(failure.Code, "%s", failure.Message).Next("`%s` rejoins the session, unless the workspace has stopped", rejoin)
	}
	return err
}

func attachLine(name, session string) string {
	if session == defaultSession {
		return "sbx attach " + name
	}
	return "sbx attach " + name + " " + session
}

// showSession gives this terminal to a session, and takes it back as it was however that ends.
func (a *app) showSession(process *client.Process, keys detach.Keys, leave context.CancelCauseFunc) (api.Exit, error) {
	a.progress.clear()
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGWINCH)
	defer signal.Stop(signals)
	signal.Stop(a.signals)
	fd := int(a.stdin.Fd())
	onTerminal := term.IsTerminal(fd)
	go func() {
		for received := range signals {
			if sig := received.(syscall.Signal); sig != syscall.SIGWINCH {
				leave(exitCode(128 + sig))
			} else if onTerminal {
				_ = process.Resize(a.terminalSize()) // fails only when the session is over, which Wait reports
			}
		}
	}()
	if onTerminal {
		saved, err := term.MakeRaw(fd)
		if err != nil {
			return api.Exit{}, err
		}
		defer term.Restore(fd, saved) //nolint:errcheck // fails only if the terminal is gone
		// The window may have changed while the workspace woke.
		_ = process.Resize(a.terminalSize())
	}

	screen := &sessionScreen{out: a.stdout}
	input, typed := io.Pipe()
	var detached atomic.Bool
	go func() {
		if !forwardKeys(typed, a.stdin, keys) && !onTerminal {
			screen.awaitQuiet()
		}
		detached.Store(true)
		typed.Close()
		time.Sleep(timeouts.Scale(detachLimit))
		leave(errDetached)
	}()
	exit, err := process.Wait(client.Streams{Stdin: input, Stdout: screen})
	if term.IsTerminal(int(a.stdout.Fd())) {
		screen.restore()
	}
	if detached.Load() && err == nil && exit.Code == 0 {
		err = errDetached
	}
	return exit, err
}

// forwardKeys reports whether it ended at the keys that detach. It reads on while the
// session takes no input, up to a point, so that they work then too.
func forwardKeys(to io.Writer, from io.Reader, keys detach.Keys) (pressed bool) {
	queue, sent := make(chan []byte, 1024), make(chan struct{})
	go func() {
		defer close(sent)
		for chunk := range queue {
			_, _ = to.Write(chunk) // fails once the session has been left
		}
	}()
	for filter, ended := (detach.Filter{Keys: keys}), false; !pressed && !ended; {
		chunk := make([]byte, 4<<10)
		n, err := from.Read(chunk)
		if chunk, pressed = filter.Feed(chunk[:n]); len(chunk) > 0 {
			queue <- chunk
		}
		ended = err != nil
	}
	close(queue)
	var patience <-chan time.Time
	if pressed {
		patience = time.After(timeouts.Scale(detachLimit))
	}
	select {
	case <-sent:
	case <-patience:
	}
	return pressed
}

// A sessionScreen passes a session's output on, and notes what that does to the terminal.
type sessionScreen struct {
	out     io.Writer
	scanner termstate.Scanner
	modes   termstate.Modes
	midLine bool
	writes  atomic.Int64
}

func (s *sessionScreen) Write(p []byte) (int, error) {
	s.writes.Add(1)
	s.scanner.Scan(p, func(t termstate.Token) {
		if s.modes.Follow(t); t.IsText() && !s.modes.FullScreen() && string(t.Bytes) != "\r" {
			s.midLine = t.Bytes[len(t.Bytes)-1] != '\n'
		}
	})
	return s.out.Write(p)
}

func (s *sessionScreen) awaitQuiet() {
	for seen := int64(-1); seen != s.writes.Load(); time.Sleep(timeouts.Scale(pipeQuiet)) {
		seen = s.writes.Load()
	}
}

func (s *sessionScreen) restore() {
	if fmt.Fprintf(s.out, "%s", s.modes.Undo()); s.midLine {
		fmt.Fprint(s.out, "\r\n")
	}
}
