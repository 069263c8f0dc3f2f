package workspace

import (
	"context"
	"io"
	"time"

	"sbx/internal/base/names"
	"sbx/internal/sys/logfile"
)

// Logs writes a workspace's console and its supervisor's messages to w. With
// follow it goes on until ctx ends or the workspace is removed.
func (l *listing) Logs(ctx context.Context, name string, follow bool, w io.Writer) error {
	if !l.exists(name) {
		return names.NoWorkspace(name)
	}
	dir := l.home.Workspace(name)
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
		for ctx.Err() == nil && l.exists(name) {
			time.Sleep(500 * time.Millisecond)
		}
	}()
	return logfile.Follow(ctx, w, dir.ConsoleLog())
}
