package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) offload() *cobra.Command {
	var asJSON, back bool
	var store string
	var labels selector
	cmd := &cobra.Command{
		Use:   "offload NAME...",
		Short: "Move a sleeping workspace to S3 until it is next used",
		Long: `Move the disk and the memory of a paused or stopped workspace to a store in S3. It stays listed,
and any use brings it back with its processes. Nothing is deleted here until all of it has been read
back from the store. Its snapshots and its named volumes stay on this host.`,
		Example: "  sbx offload api --store s3://bucket/sbx\n  sbx offload api --back\n  sbx ttl api --offload-after 2d",
		Args:    labels.namesOrLabels,
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			if back && store != "" {
				return problem.New(problem.Invalid, "--back does not go with --store").Next("leave --store out; a workspace knows where it is")
			}
			req, err := a.storeRequest(store)
			if err != nil {
				return err
			}
			names, err := labels.names(ctx, c, args)
			if err != nil {
				return err
			}
			changed := []api.Workspace{}
			outcome := a.forEach(ctx, names, func(name string) (err error) {
				var w api.Workspace
				where := "on the host's disk"
				if back {
					w, err = c.Recall(ctx, name)
				} else {
					w, err = c.Offload(ctx, name, req)
					where = "offloaded"
				}
				if err == nil {
					changed = append(changed, w)
					a.say("%s is %s and %s", w.Name, w.State, where)
				}
				return err
			})
			if err := a.report(asJSON, changed); err != nil {
				return err
			}
			return outcome
		}),
	}
	storeFlag(cmd, &store)
	cmd.Flags().BoolVar(&back, "back", false, "bring it back now, and leave it asleep")
	labels.register(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}

// withWhere adds a column to the table of `sbx ls` if any of its workspaces is offloaded.
func withWhere(rows [][]string, list []api.Workspace) [][]string {
	cells, some := []string{"WHERE"}, false
	for _, w := range list {
		where := "disk"
		if w.Offloaded != "" {
			where, some = "offloaded", true
		}
		cells = append(cells, where)
	}
	for i := 0; some && i < len(rows); i++ {
		rows[i] = append(rows[i], cells[i])
	}
	return rows
}

// storeRows say what a store has of a workspace.
func storeRows(w api.Workspace) [][]string {
	rows := [][]string{{"offloaded", w.Offloaded}}
	if b := w.Backup; b != nil {
		rows = append(rows, []string{"backup", b.Address + ", " + units.FormatDuration(max(time.Since(b.TakenAt).Round(time.Second), 0)) + " old"})
	}
	return rows
}
