// Package tui is the live view of workspaces that bare `sbx` shows.
//
// It reaches the daemon through package client alone. Whatever may wait runs
// in a goroutine that leaves its news in a place of its own and asks for a
// redraw, so neither the screen nor the daemon ever waits for the other.
package tui

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"time"

	tea "charm.land/bubbletea/v2"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

// frameTime is the least time between redraws that news asks for.
const frameTime = 50 * time.Millisecond

// Options are what the view needs of the program around it. Shell and Request must be set.
type Options struct {
	// Client should report no progress of its own.
	Client *client.Client
	// Shell gives the command that opens a shell in a workspace.
	Shell func(name string) *exec.Cmd
	// Attach gives the command that opens or rejoins a named session.
	Attach func(name, session string) *exec.Cmd
	// Request describes a new workspace with the user's standing settings. Any argument may be empty.
	Request func(repo, ref, snapshot string) (api.CreateRequest, error)
}

// Run takes over the terminal until the user quits or ctx ends. Operations
// that are still under way are then canceled, and so undone.
func Run(ctx context.Context, options Options) error {
	ctx, cancel := context.WithCancel(ctx)
	m := newModel(ctx, options, options.Client)
	defer m.running.Wait()
	defer cancel()
	m.style.color = os.Getenv("NO_COLOR") == ""
	program := tea.NewProgram(m, tea.WithContext(ctx))
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-m.news:
				program.Send(newsMsg{})
				time.Sleep(frameTime)
			}
		}
	}()
	_, err := program.Run()
	if errors.Is(err, tea.ErrInterrupted) {
		return nil
	}
	return err
}

// A bell asks for a redraw. Ringing it never waits.
type bell chan struct{}

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
