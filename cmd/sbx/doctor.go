package main

import (
	"context"

	"github.com/spf13/cobra"

	"sbx/cmd/sbx/internal/trial"
	"sbx/internal/state/layout"
	"sbx/pkg/client"
)

func (a *app) doctor() *cobra.Command {
	var asJSON, state, boot, fix bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show what this host can run, and the remedy for what it cannot",
		Long: `Show what this host can run, and the remedy for what it cannot. The exit code is 1 if create cannot work.

With --state, read every workspace, snapshot, volume, base and set-up, and say what can be saved of any that is damaged. Nothing is changed.

With --boot, boot, fork, pause and resume a throwaway workspace on each driver, and print the times. The exit code is 1 if there is no driver, or one that seemed to work does not.

With --fix, show each remedy that takes one command as root, ask, and run it. There is one for Ubuntu's ban on user namespaces, and one for its short time limit at shutdown.`,
		Example: "  sbx doctor\n  sbx doctor --state\n  sbx doctor --boot\n  sbx doctor --fix",
		Args:    needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) error {
			if fix {
				return a.fixHost(ctx, c)
			}
			examine := examineHere
			if a.apart() {
				examine = c.Diagnose
			}
			report, err := examine(a.reporting(ctx), state)
			if err == nil && boot {
				report, err = trial.Run(ctx, c, report)
			}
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
	cmd.Flags().BoolVar(&boot, "boot", false, "run a real guest on each driver, and print the times")
	cmd.Flags().BoolVar(&fix, "fix", false, "offer to run the remedies that need root")
	jsonFlag(cmd, &asJSON)
	cmd.MarkFlagsMutuallyExclusive("state", "boot", "fix")
	cmd.MarkFlagsMutuallyExclusive("json", "fix")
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
