package main

import (
	"cmp"
	"context"
	"io"
	"os/exec"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"sbx/cmd/sbx/internal/config"
	"sbx/cmd/sbx/internal/sshconfig"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) open() *cobra.Command {
	var choice string
	cmd := &cobra.Command{
		Use:   "open NAME",
		Short: "Open a workspace's checkout in an editor",
		Long: `Open a workspace's checkout in an editor, over SSH. It needs "sbx ssh-config --install" to have been run once.

The editor is that of --editor, SBX_EDITOR or the setting "editor", or else the first that is installed.`,
		Example: "  sbx open api\n  sbx open api --editor zed",
		Args:    needs(0, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			name := args[0]
			settings, err := config.Load()
			if err != nil {
				return err
			}
			standing, _ := settings.Lookup(config.Editor)
			if _, err := c.Get(ctx, name); err != nil {
				return err
			}
			editor, err := sshconfig.FindEditor(cmp.Or(choice, standing))
			if err != nil {
				return err
			}
			home, _, err := a.writeSSHConfig(ctx, c)
			if err != nil {
				return err
			}
			if !sshReaches(ctx, home, name) {
				return problem.New(problem.Conflict, "editors find %s%s in your ssh config, which does not have it", sshconfig.Prefix, name).
					Next("run `sbx ssh-config --install` once")
			}
			dir, err := startDirectory(ctx, c, name)
			if err != nil {
				return err
			}
			a.progress.clear()
			launch := exec.Command(editor.Program, editor.Args(name, dir)...)
			launch.Stdout, launch.Stderr = a.stdout, a.stderr
			if err := launch.Run(); err != nil {
				return problem.New(problem.Unavailable, "%s: %w", strings.Join(launch.Args, " "), err).Next("check that the editor is installed with its SSH support")
			}
			return nil
		}),
	}
	cmd.Flags().StringVarP(&choice, "editor", "e", "", "code, cursor, zed, jetbrains or another `editor` that sbx knows")
	return cmd
}

// sshReaches also asks ssh, as the user may have brought the config in by hand.
func sshReaches(ctx context.Context, home layout.Home, name string) bool {
	if file, err := sshconfig.UserFile(); err == nil && sshconfig.Installed(file, home) {
		return true
	}
	options, _ := exec.CommandContext(ctx, "ssh", "-G", sshconfig.Prefix+name).Output()
	return strings.Contains(string(options), "\nuserknownhostsfile "+home.SSHKnownHosts()+"\n")
}

// startDirectory asks the workspace, which also wakes it before the editor's own time-out begins.
func startDirectory(ctx context.Context, c *client.Client, name string) (string, error) {
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		_, err := c.Run(ctx, name, api.ExecRequest{Argv: []string{"/bin/sh", "-c", "pwd"}}, client.Streams{Stdout: w})
		w.CloseWithError(err)
	}()
	said, err := io.ReadAll(io.LimitReader(r, 4096))
	dir := strings.TrimSuffix(string(said), "\n")
	if err == nil && !path.IsAbs(dir) {
		err = problem.New(problem.Conflict, "%s has no /bin/sh, which editors need", name).Next("use an image that has a shell")
	}
	return dir, err
}
