package devcontainer

import (
	"context"
	"fmt"
	"path/filepath"

	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/hook"
)

// Initialize runs initializeCommand on the host, if there is one and the source
// is trusted. A repository with no folder gets a copy of its tree in scratch.
func (c *Config) Initialize(ctx context.Context, scratch string) (ran bool, err error) {
	if err := c.Refusal(); err != nil || len(c.initialize.Commands) == 0 {
		return false, err
	}
	if c.source.Folder == "" {
		if c, err = c.inFolder(ctx, filepath.Join(scratch, "initialize", c.source.Name)); err != nil {
			return false, fmt.Errorf("write the repository on the host, for initializeCommand: %w", err)
		}
	}
	progress.Step(ctx, "Running initializeCommand on the host")
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err = c.initialize.Run(ctx, hook.OnHost(filepath.Join(c.source.Folder, c.project), envvar.List(c.source.Env)), func(lines string) {
		progress.Report(ctx, progress.Event{Output: lines})
	})
	if err != nil {
		return true, problem.From(err).Next("mend it in %s, or leave out --trust to skip it", c.path)
	}
	return true, nil
}

// inFolder gives the configuration of a copy of the repository in folder.
func (c *Config) inFolder(ctx context.Context, folder string) (*Config, error) {
	err := fillDirectory(folder, maxTreeBytes, func(d *directory) error { return d.copyTree(ctx, c.source.FS, ".", everything) })
	if err != nil {
		return nil, err
	}
	source := c.source
	source.Folder, source.Path = folder, c.path
	return Read(source)
}
