package workspace

import (
	"context"
	"io"
	"time"

	"sbx/internal/logfile"
)

// Logs writes a workspace's console and its supervisor's messages to w. With
// follow it goes on until ctx ends or the workspace is removed.
func (m *Manager) Logs(ctx context.Context, name string, follow bool, w io.Writer) error {
	if !m.exists(name) {
		return notFound(name)
	}
	dir := m.home.Workspace(name)
	if err := logfile.Copy(w, dir.SupervisorLog()); err != nil {
		return err
	}
	if !follow {
		return logfile.Copy(w, dir.ConsoleLog())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for ctx.Err() == nil && m.exists(name) {
			time.Sleep(500 * time.Millisecond)
		}
	}()
	return logfile.Follow(ctx, w, dir.ConsoleLog())
}
