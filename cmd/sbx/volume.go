package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) volume() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "volume",
		Short: "Keep data that outlives a workspace",
		Long: `Keep data that outlives a workspace. A volume has one workspace at a time, from its create to its removal.
A fork or a snapshot gets a private copy, and a restore leaves the volume as it is.`,
		Example: "  sbx volume create cache\n  sbx run --repo . --volume cache:/home/dev/.cache -- make test",
		Args:    needs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.volumeCreate(), a.volumeLs(), a.removal("VOLUME", "Delete volumes that no workspace has", "sbx volume rm cache", (*client.Client).RemoveVolume))
	return cmd
}

func (a *app) volumeCreate() *cobra.Command {
	var asJSON, ifMissing bool
	cmd := &cobra.Command{
		Use:     "create VOLUME",
		Short:   "Make an empty volume",
		Example: "  sbx volume create data --size 50G",
		Args:    needs(0, "VOLUME"),
	}
	cmd.RunE = a.request(func(ctx context.Context, c *client.Client, args []string) error {
		req := api.VolumeRequest{Name: args[0]}
		if err := readSetting(cmd.Flags(), "size", noSettings, func(value string) (err error) {
			req.SizeBytes, err = parseRoom(value)
			return err
		}); err != nil {
			return err
		}
		v, err := c.CreateVolume(ctx, req)
		if ifMissing && failedWith(err, problem.Exists) {
			all, listErr := c.Volumes(ctx)
			if at := slices.IndexFunc(all, func(v api.Volume) bool { return v.Name == req.Name }); at >= 0 {
				v, err = all[at], listErr
			}
		}
		if err != nil {
			return err
		}
		return a.report(asJSON, v, []string{v.Name})
	})
	cmd.Flags().String("size", "", "its `size`, which takes space only as it fills (default 20G)")
	cmd.Flags().BoolVar(&ifMissing, "if-missing", false, "succeed if it exists, leaving it as it is")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) volumeLs() *cobra.Command {
	return listing(a, "List the volumes", "sbx volume ls", (*client.Client).Volumes, []string{"VOLUME", "SIZE", "KIND", "WORKSPACE", "AGE", "PROBLEM"}, func(v api.Volume) []string {
		return []string{v.Name, units.FormatSize(v.SizeBytes), v.Kind, v.Workspace, age(v.CreatedAt), v.Problem}
	})
}

func parseMounts(specs []string) (mounts []api.Mount, _ error) {
	for _, spec := range specs {
		name, path, _ := strings.Cut(spec, ":")
		if names.CheckVolume(name) != nil || path == "" || strings.Contains(path, ":") {
			return nil, problem.New(problem.Invalid, "--volume %q is not NAME:PATH", spec).Next("write it like data:/data; it takes no options, and `sbx cp` brings a host directory in")
		}
		mounts = append(mounts, api.Mount{Volume: name, Path: path})
	}
	return mounts, nil
}

func describeMounts(mounts []api.Mount) string {
	var words []string
	for _, m := range mounts {
		words = append(words, cmp.Or(m.Volume, "a private copy")+" at "+m.Path)
	}
	return strings.Join(words, ", ")
}
