package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) tenantCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tenant",
		Short: "Share this host or cluster between teams that see nothing of each other",
		Long: `Share this host or cluster between teams that see nothing of each other. Each tenant has its own
workspaces, snapshots, volumes, secrets, templates and logs, and a quota.

Its people come in with a token from ` + "`sbx token create --tenant`" + `. With SBX_TENANT set, your own commands act as that tenant.`,
		Example: `  sbx tenant create web --max-workspaces 20 --max-memory 32G --egress public
  sbx token create alice --tenant web
  SBX_TENANT=web sbx ls`,
		Args: needs(0),
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	ls := listing(a, "List the tenants, with what they use of their quotas", "sbx tenant ls", (*client.Client).Tenants,
		[]string{"TENANT", "WORKSPACES", "CPUS", "MEMORY", "DISK", "EGRESS", "AGE"}, func(t api.Tenant) []string {
			row := []string{t.Name}
			for _, kind := range quota.Kinds() {
				row = append(row, share(t, kind, "/"))
			}
			return append(row, ceilingMode(t.Quota.Egress), age(t.CreatedAt))
		})
	cmd.AddCommand(a.tenantCreate(), a.tenantSet(), ls, a.tenantInfo(), a.tenantRemove())
	return cmd
}

func (a *app) tenantCreate() *cobra.Command {
	var asJSON bool
	var limits quotaFlags
	cmd := &cobra.Command{
		Use:   "create TENANT",
		Short: "Make a tenant",
		Long: `Make a tenant. What no flag limits is unlimited. CPUs and memory count while a workspace runs.
The network's flags are a ceiling: a workspace reaches only what both they and its own policy allow.`,
		Example: "  sbx tenant create web --max-workspaces 20 --max-cpus 16 --max-memory 32G --max-disk 500G --egress public",
		Args:    needs(0, "TENANT"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			req := api.TenantRequest{Name: args[0]}
			if err := limits.apply(&req.Quota); err != nil {
				return err
			}
			t, err := c.CreateTenant(ctx, req)
			if err != nil {
				return err
			}
			a.say("`sbx token create TOKEN --tenant %s` lets someone in", t.Name)
			return a.report(asJSON, t, []string{t.Name})
		}),
	}
	limits.register(cmd.Flags())
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) tenantSet() *cobra.Command {
	var asJSON, lift bool
	var limits quotaFlags
	cmd := &cobra.Command{
		Use:   "set TENANT",
		Short: "Change a tenant's quota or its egress ceiling",
		Long: `Change a tenant's quota or its egress ceiling. Each flag replaces that limit or list, and the rest stays.
What is over a lower quota stays too, and nothing more fits. Running workspaces get the new ceiling at once.`,
		Example: "  sbx tenant set web --max-memory 64G --max-cpus off\n  sbx tenant set web --no-ceiling",
		Args:    needs(0, "TENANT"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			if !lift && !limits.given() {
				return problem.New(problem.Invalid, "there is nothing to change").Next("add a flag such as --max-memory 64G")
			}
			t, err := c.Tenant(ctx, args[0])
			if err != nil {
				return err
			}
			if lift {
				t.Quota.Egress = api.Egress{}
			}
			if err := limits.apply(&t.Quota); err != nil {
				return err
			}
			if t, err = c.SetQuota(ctx, t.Name, t.Quota); err != nil {
				return err
			}
			return a.report(asJSON, t, tenantRows(t)...)
		}),
	}
	limits.register(cmd.Flags())
	cmd.Flags().BoolVar(&lift, "no-ceiling", false, "first lift the whole egress ceiling")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) tenantInfo() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "info [TENANT]",
		Short:   "Show a tenant's quota and what it uses; with no name, your own",
		Example: "  sbx tenant info web",
		Args:    needs(1),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) (err error) {
			var t api.Tenant
			if len(args) > 0 {
				t, err = c.Tenant(ctx, args[0])
			} else {
				var own api.QuotaStatus
				own, err = c.Quota(ctx)
				t = api.Tenant{Name: a.tenant, Quota: own.Quota, Used: own.Used}
			}
			if err != nil {
				return err
			}
			return a.report(asJSON, t, tenantRows(t)...)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) tenantRemove() *cobra.Command {
	var req api.RemoveRequest
	cmd := a.removal("TENANT", "Delete tenants that have no work, and revoke their tokens and keys", "sbx tenant rm web",
		func(c *client.Client, ctx context.Context, name string) error { return c.RemoveTenant(ctx, name, req) })
	cmd.Flags().BoolVar(&req.Force, "force", false, "also delete their workspaces, snapshots and volumes, for good")
	return cmd
}

// share words what is used of a limit, if there is one.
func share(t api.Tenant, kind quota.Kind, of string) string {
	words := []string{kind.Format(kind.Of(t.Used))}
	if t.Problem != "" {
		words[0] = "?"
	}
	if limit := kind.Of(t.Quota.Max); limit > 0 {
		words = append(words, kind.Format(limit))
	}
	return strings.Join(words, of)
}
