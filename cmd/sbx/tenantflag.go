package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"sbx/internal/base/names"
	"sbx/pkg/client"
)

const tenantVariable = "SBX_TENANT"

// checkTenant fails with a daemon from before there were tenants, which would take the call for the operator's.
func checkTenant(ctx context.Context, c *client.Client, _ []string) error {
	_, err := c.Tenant(ctx, os.Getenv(tenantVariable))
	return err
}

// tenantFlag gives the commands below a parent a flag that does what SBX_TENANT does.
func (a *app) tenantFlag(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.HasSubCommands() {
			a.tenantFlag(cmd)
			continue
		}
		cmd.Flags().Func("tenant", "do it for the tenant with this `name`", func(name string) error {
			// An empty value is refused: an unset shell variable must not mean the operator.
			if err := names.CheckTenant(name); err != nil {
				return err
			}
			return os.Setenv(tenantVariable, name)
		})
		run := cmd.RunE
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if os.Getenv(tenantVariable) != "" {
				if err := a.request(checkTenant)(cmd, args); err != nil {
					return err
				}
			}
			return run(cmd, args)
		}
	}
}
