package main

import (
	"context"

	"github.com/spf13/cobra"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) snapshot() *cobra.Command {
	cmd := a.snapshotCreate("snapshot")
	cmd.Short = "Keep a workspace as it is now, and go back to that later"
	cmd.Example += "\n  sbx snapshot restore api ready\n  sbx create other --from ready"
	cmd.AddCommand(a.snapshotCreate("create"), a.snapshotLs(), a.snapshotRm(), a.snapshotRestore(), a.snapshotExport(), a.snapshotImport())
	return cmd
}

func (a *app) snapshotCreate(verb string) *cobra.Command {
	var asJSON, diskOnly bool
	cmd := &cobra.Command{
		Use:     verb + " NAME [SNAPSHOT]",
		Short:   "Keep a workspace's files and processes as they are now, and print the snapshot's name",
		Example: "  sbx snapshot api ready",
		Args:    needs(1, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			name, err := optionalName(args, 1)
			if err != nil {
				return err
			}
			s, err := c.Snapshot(ctx, args[0], api.SnapshotRequest{Name: name, DiskOnly: diskOnly})
			if err != nil {
				return err
			}
			return a.report(asJSON, s, []string{s.Name})
		}),
	}
	cmd.Flags().BoolVar(&diskOnly, "disk-only", false, "keep the files without the processes, which is quicker and smaller")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) snapshotLs() *cobra.Command {
	var asJSON, quiet bool
	cmd := &cobra.Command{
		Use:     "ls [NAME]",
		Short:   "List the snapshots, or those of one workspace",
		Example: "  sbx snapshot ls api",
		Args:    needs(1),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			all, err := c.Snapshots(ctx)
			if err != nil {
				return err
			}
			list, rows := []api.Snapshot{}, [][]string{{"SNAPSHOT", "WORKSPACE", "HOLDS", "DRIVER", "AGE", "EXPIRES", "REF"}}
			for _, s := range all {
				if len(args) == 0 || s.Workspace == args[0] {
					list, rows = append(list, s), append(rows, []string{s.Name, s.Workspace, holds(s), s.Driver, age(s.CreatedAt), countdown(s.ExpiresAt), s.Head()})
				}
			}
			// A removed workspace may still have snapshots, so only a name with neither is a mistake.
			if len(args) == 1 && len(list) == 0 {
				if _, err := c.Get(ctx, args[0]); err != nil {
					return err
				}
			}
			return a.report(asJSON, list, namesIf(quiet, rows)...)
		}),
	}
	quietFlag(cmd, &quiet)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func holds(s api.Snapshot) string {
	switch {
	case s.Problem != "":
		return "broken"
	case s.Memory:
		return "disk+memory"
	}
	return "disk"
}

func (a *app) snapshotRm() *cobra.Command {
	return a.removal("SNAPSHOT", "Delete snapshots; what was made from them stays", "sbx snapshot rm ready", (*client.Client).RemoveSnapshot)
}

func (a *app) snapshotRestore() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "restore NAME SNAPSHOT",
		Short: "Take a workspace back to a snapshot",
		Long: `Take a workspace back to a snapshot, and run it. The state that this replaces is first kept
as a new snapshot, whose name is printed.`,
		Example: "  sbx snapshot restore api ready",
		Args:    needs(0, "NAME", "SNAPSHOT"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			result, err := c.Restore(ctx, args[0], api.RestoreRequest{Snapshot: args[1]})
			if err != nil {
				return err
			}
			a.say("%s is back at %s; its state from before is kept as a snapshot", args[0], args[1])
			return a.report(asJSON, result, []string{result.Kept.Name})
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
