package main

import (
	"os"

	"github.com/spf13/cobra"

	"sbx/internal/base/names"
)

// tenantFlag gives the commands below a parent a flag that does what SBX_TENANT does.
func (a *app) tenantFlag(parent *cobra.Command) {
	const variable = "SBX_TENANT"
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
			return os.Setenv(variable, name)
		})
		run := cmd.RunE
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			// A daemon from before there were tenants would take the call for the operator's.
			if name := os.Getenv(variable); name != "" {
				c, err := a.connect()
				if err != nil {
					return err
				}
				defer c.Close()
				if _, err := c.Tenant(cmd.Context(), name); err != nil {
					return err
				}
			}
			return run(cmd, args)
		}
	}
}
