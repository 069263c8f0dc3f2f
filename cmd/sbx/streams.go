package main

import (
	"cmp"
	"context"
	"maps"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// attach runs a command with this process's streams, terminal and signals, and passes its exit code on.
func (a *app) attach(ctx context.Context, c *client.Client, name string, req api.ExecRequest, tty bool) error {
	exit, err := a.attachStreams(ctx, c, name, req, tty)
	if err != nil {
		return err
	}
	if exit.TimedOut {
		a.say("sbx: %s", timedOut(req))
	}
	return exitCode(exit.Code)
}

func timedOut(req api.ExecRequest) string {
	return "the command was ended after " + units.FormatDuration(time.Duration(req.TimeoutMS)*time.Millisecond)
}

func (a *app) attachStreams(ctx context.Context, c *client.Client, name string, req api.ExecRequest, tty bool) (api.Exit, error) {
	if tty {
		a.askForTerminal(&req)
	}
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	process, err := c.Exec(ctx, name, req)
	if err != nil {
		return api.Exit{}, err
	}
	a.progress.clear()

	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
	signal.Stop(a.signals)
	go a.relaySignals(signals, process, tty, hangUp)

	if fd := int(a.stdin.Fd()); tty && term.IsTerminal(fd) {
		saved, err := term.MakeRaw(fd)
		if err != nil {
			return api.Exit{}, err
		}
		defer term.Restore(fd, saved) //nolint:errcheck // fails only if the terminal is gone
	}
	return process.Wait(client.Streams{Stdin: a.stdin, Stdout: a.stdout, Stderr: a.stderr})
}

// askForTerminal has req ask for one like this process's.
func (a *app) askForTerminal(req *api.ExecRequest) {
	req.TTY = &api.TTY{Term: cmp.Or(os.Getenv("TERM"), "xterm")}
	req.TTY.Cols, req.TTY.Rows = a.terminalSize()
	if colors := os.Getenv("COLORTERM"); colors != "" {
		env := map[string]string{"COLORTERM": colors}
		maps.Copy(env, req.Env)
		req.Env = env
	}
}

// relaySignals gives up on a command that outlasts three interrupts, so that a guest cannot trap its user.
func (a *app) relaySignals(signals <-chan os.Signal, process *client.Process, tty bool, hangUp context.CancelCauseFunc) {
	interrupts := 0
	for received := range signals {
		// Sending fails only when the session is over, which Wait reports.
		switch sig := received.(syscall.Signal); sig {
		case syscall.SIGWINCH:
			if tty {
				_ = process.Resize(a.terminalSize())
			}
		default:
			if sig == syscall.SIGINT || sig == syscall.SIGTERM {
				// An interactive shell ignores these, and they cannot have come from a raw terminal's keys.
				if interrupts++; interrupts == 3 || tty && sig == syscall.SIGTERM {
					hangUp(exitCode(128 + sig))
				}
			}
			_ = process.Signal(strings.TrimPrefix(unix.SignalName(sig), "SIG"))
		}
	}
}

func (a *app) terminalSize() (cols, rows uint16) {
	for _, f := range []*os.File{a.stdout, a.stdin, a.stderr} {
		if width, height, err := term.GetSize(int(f.Fd())); err == nil && width > 0 && height > 0 {
			return uint16(width), uint16(height)
		}
	}
	return 80, 24
}
