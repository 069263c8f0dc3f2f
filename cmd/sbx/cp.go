package main

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/spf13/cobra"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// A place is a path on the host, or in a workspace.
type place struct{ workspace, path string }

// parsePlace takes a colon after a slash for part of a file's name, as scp does.
func parsePlace(arg string) place {
	if name, path, found := strings.Cut(arg, ":"); found && name != "" && !strings.Contains(name, "/") {
		return place{name, path}
	}
	return place{path: arg}
}

func (a *app) cp() *cobra.Command {
	var options client.CopyOptions
	var snapshot string
	cmd := &cobra.Command{
		Use:   "cp SRC... DST",
		Short: "Copy files and directories into or out of a workspace",
		Long: `Copy files and directories into or out of a workspace, waking it if need be. One side is written NAME:PATH.

A relative PATH starts in the checkout, and ~ is the user's home. As with cp -r, SRC goes inside a DST that is a directory,
and SRC/. means its contents. A DST that ends in / is made if need be. Each file is replaced whole or not at all.

With --snapshot, each SRC is a path in that snapshot, and DST is here or in a workspace.`,
		Example: "  sbx cp .env api:\n  sbx cp api:dist ./out/\n  sbx cp --user root ca.crt api:/etc/ssl/\n  sbx cp --snapshot ready src api:",
		Args:    needs(-1, "SRC", "DST"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			sources, last := args[:len(args)-1], args[len(args)-1]
			to := parsePlace(last)
			for _, source := range sources {
				if source == "" || last == "" {
					return problem.New(problem.Invalid, "a path is empty").Next("write . for the present directory")
				}
				if snapshot != "" && parsePlace(source).workspace != "" {
					return problem.New(problem.Invalid, "%q names a workspace, and --snapshot takes paths in the snapshot", source).
						Next("leave out NAME:, or write a file whose name has a colon as ./FILE")
				}
				if snapshot == "" && (parsePlace(source).workspace == "") == (to.workspace == "") {
					return problem.New(problem.Invalid, "exactly one of %q and %q must be in a workspace", source, last).
						Next("write that one as NAME:PATH, and a file here whose name has a colon as ./FILE")
				}
			}
			if len(sources) > 1 && to.path != "" {
				to.path += "/"
			}
			if snapshot != "" {
				return a.copyFromSnapshot(ctx, c, snapshot, sources, to, options)
			}
			return a.forEach(ctx, sources, func(source string) error {
				from := parsePlace(source)
				if from.workspace == "" {
					return c.Upload(ctx, to.workspace, from.path, to.path, options)
				}
				return c.Download(ctx, from.workspace, from.path, to.path, options)
			})
		}),
	}
	cmd.Flags().StringVar(&snapshot, "snapshot", "", "copy out of this `snapshot`")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("snapshot") && snapshot == "" {
			return problem.New(problem.Invalid, "--snapshot is empty").Next("`sbx snapshot ls` lists them")
		}
		return nil
	}
	cmd.Flags().StringVarP(&options.User, "user", "u", "", "read or write as this `user` of the workspace")
	cmd.Flags().BoolVar(&options.UnsafeLinks, "unsafe-links", false, "also download symbolic links that lead out of what is copied")
	cmd.Flags().BoolP("recursive", "r", true, "directories are always copied; accepted out of habit")
	cmd.Flags().Lookup("recursive").Hidden = true
	return cmd
}

// copyFromSnapshot reads the files in a throwaway workspace, since the host never mounts a guest's disk.
func (a *app) copyFromSnapshot(ctx context.Context, c *client.Client, snapshot string, sources []string, to place, options client.CopyOptions) (err error) {
	held, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	req := api.CreateRequest{Name: names.WithSuffix("snapshot-"+names.Slug(snapshot), "-"+strings.ToLower(rand.Text()[:6])), From: snapshot, FilesOnly: true}
	if req.Lease, err = c.Lease(held); err != nil {
		return err
	}
	if _, err := c.Create(ctx, req); err != nil {
		return err
	}
	defer c.Remove(held, req.Name, api.RemoveRequest{Force: true}) //nolint:errcheck // the end of the lease removes it too
	return a.forEach(ctx, sources, func(source string) error {
		if to.workspace == "" {
			return c.Download(ctx, req.Name, source, to.path, options)
		}
		return c.CopyBetween(ctx, req.Name, source, to.workspace, to.path, options)
	})
}
