package main

import (
	"context"

	"github.com/spf13/cobra"

	"sbx/internal/state/layout"
	"sbx/pkg/client"
)

func (a *app) doctor() *cobra.Command {
	var asJSON, state bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show what this host can run, and the remedy for what it cannot",
		Long: `Show what this host can run, and the remedy for what it cannot. The exit code is 1 if create cannot work.

With --state, read every workspace, snapshot, volume, base and set-up, and say what can be saved of any that is damaged. Nothing is changed.`,
		Example: "  sbx doctor\n  sbx doctor --state",
		Args:    needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) error {
			examine := examineHere
			if a.remote() {
				examine = c.Diagnose
			}
			report, err := examine(a.reporting(ctx), state)
			if err != nil {
				return err
			}
			if len(report.Checks) == 0 {
				a.say("there are no workspaces, snapshots or volumes to check")
			}
			var rows [][]string
			for _, check := range report.Checks {
				rows = append(rows, []string{check.Status, check.Name, check.Detail})
				if check.Remedy != "" {
					rows = append(rows, []string{" ", " ", "remedy: " + check.Remedy})
				}
			}
			if err := a.report(asJSON, report, rows...); err != nil || report.OK {
				return err
			}
			return exitCode(codeFailure)
		}),
	}
	cmd.Flags().BoolVar(&state, "state", false, "verify the stored records and disks instead")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func findDirs() (layout.Home, layout.Cache, error) {
	home, err := layout.FindHome()
	if err != nil {
		return "", "", err
	}
	cache, err := layout.FindCache()
	return home, cache, err
}
