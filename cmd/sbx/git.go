package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"sbx/gitsync"
	"sbx/internal/base/termtext"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) git() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "git",
		Short:   "See a workspace's repositories, and move commits in and out",
		Example: "  sbx git status api\n  sbx git pull api",
		Args:    needs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	pull := a.exchange(&cobra.Command{
		Use:   "pull NAME",
		Short: "Bring a workspace's branches into this repository, as sbx/NAME/*",
		Long: `Bring a workspace's branches into this repository, as sbx/NAME/*, with the content of their files in Git LFS.

Commits made in a submodule go to that submodule here. If it is not checked out, they go to a repository under .git/sbx/modules.`,
		Example: "  sbx git pull api && git merge sbx/api/main",
		Args:    needs(0, "NAME"),
	}, func(ctx context.Context, e *gitsync.Exchange, _ []string) ([]gitsync.Move, error) { return e.Pull(ctx) })
	push := a.exchange(&cobra.Command{
		Use:   "push NAME [BRANCH]",
		Short: "Send a branch of this repository into a workspace",
		Long: `Send a branch of this repository, by default the current one, into a workspace as host/BRANCH.

The workspace's own branch follows if that is a fast-forward and overwrites no uncommitted work.`,
		Example: "  sbx git push api",
		Args:    needs(1, "NAME"),
	}, func(ctx context.Context, e *gitsync.Exchange, branch []string) ([]gitsync.Move, error) {
		return e.Push(ctx, strings.Join(branch, ""))
	})
	cmd.AddCommand(a.gitStatus(), pull, push)
	return cmd
}

func (a *app) gitStatus() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "status NAME",
		Short:   "Show a workspace's branch, changed files and unpushed commits, without waking it",
		Example: "  sbx git status api",
		Args:    needs(0, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			states, err := c.GitStatus(ctx, args[0])
			if err != nil {
				return err
			}
			var rows [][]string
			for _, s := range states {
				rows = append(rows, statusRows(s)...)
			}
			return a.report(asJSON, states, rows...)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func statusRows(s api.GitState) (rows [][]string) {
	add := func(name, value string, known bool) {
		if known {
			rows = append(rows, []string{name, value})
		}
	}
	add("checkout", s.Dir, true)
	add("  branch", cmp.Or(s.Branch, "detached"), s.Branch+s.Commit != "")
	add("  commit", s.Commit, s.Commit != "")
	add("  upstream", fmt.Sprintf("%s, ahead %d, behind %d", s.Upstream, s.Ahead, s.Behind), s.Upstream != "")
	for _, file := range s.DirtyFiles {
		add("  dirty", file, true)
	}
	add("  dirty", fmt.Sprintf("and %d more", s.Dirty-len(s.DirtyFiles)), s.Dirty > len(s.DirtyFiles))
	add("  unpushed", strings.TrimPrefix(gitsync.Unsaved(api.GitState{Unpushed: s.Unpushed}), "unpushed "), len(s.Unpushed) > 0)
	add("  stashes", strconv.Itoa(s.Stashes), s.Stashes > 0)
	add("  problem", s.Problem, s.Problem != "")
	add("  seen", age(s.CheckedAt)+" ago", !s.CheckedAt.IsZero())
	return rows
}

// exchange finishes a command that works between the current repository and a workspace's.
func (a *app) exchange(cmd *cobra.Command, do func(context.Context, *gitsync.Exchange, []string) ([]gitsync.Move, error)) *cobra.Command {
	var which string
	var asJSON bool
	cmd.RunE = a.request(func(ctx context.Context, c *client.Client, args []string) error {
		w, err := c.Get(ctx, args[0])
		if err != nil {
			return err
		}
		here, err := os.Getwd()
		if err != nil {
			return err
		}
		ctx = a.reporting(ctx)
		e, err := gitsync.NewExchange(ctx, here, w, which, guestOf(c, w.Name))
		if err != nil {
			return err
		}
		moves, err := do(ctx, e, args[1:])
		if err != nil {
			return err
		}
		var rows [][]string
		for _, m := range moves {
			row := []string{m.Ref, fmt.Sprintf("%.12s", cmp.Or(m.From, "new")), fmt.Sprintf("%.12s", m.To)}
			if m.Repository != "" {
				row = append(row, "in "+m.Repository)
			}
			rows = append(rows, row)
		}
		if len(moves) == 0 {
			a.say("already up to date")
		}
		return a.report(asJSON, moves, rows...)
	})
	whichRepoFlag(cmd, &which)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func whichRepoFlag(cmd *cobra.Command, which *string) {
	cmd.Flags().StringVar(which, "repo", "", "of several repositories in the workspace, the one in this `directory`")
}

func guestOf(c *client.Client, name string) gitsync.Guest {
	return func(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
		req := api.ExecRequest{Argv: argv, Workdir: "/", Env: map[string]string{"LC_ALL": "C"}}
		exit, err := c.Run(ctx, name, req, client.Streams{Stdin: stdin, Stdout: stdout, Stderr: stderr})
		return exit.Code, err
	}
}

// harmless writes a guest's text to a terminal, a line at a time. Close writes the rest.
type harmless struct {
	to      io.Writer
	pending string
}

func (h *harmless) Write(p []byte) (int, error) {
	h.pending += string(p)
	end := strings.LastIndex(h.pending, "\n") + 1
	if len(h.pending) > 1<<16 {
		end = len(h.pending)
	}
	_, err := io.WriteString(h.to, termtext.Lines(h.pending[:end]))
	h.pending = h.pending[end:]
	return len(p), err
}

func (h *harmless) Close() error {
	_, err := io.WriteString(h.to, termtext.Lines(h.pending))
	return err
}
