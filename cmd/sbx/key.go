package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbx/cmd/sbx/internal/config"
	"sbx/internal/base/problem"
	"sbx/internal/base/textfile"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) key() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key",
		Short: "Let SSH keys on other machines into workspaces",
		Long: `Let SSH keys on other machines into workspaces, with "ssh -p PORT NAME@HOST".

The daemon listens only if it is started with an address in the setting ssh-listen, or in SBX_SSH_LISTEN.

With --tenant a key opens that tenant's workspaces, and no others. A key that several tenants have logs in as TENANT.NAME.`,
		Example: "  sbx key add colleague.pub --workspace api --expires 8h",
		Args:    needs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.keyAdd(), a.keyLs(), a.keyRm())
	a.tenantFlag(cmd)
	return cmd
}

func (a *app) keyAdd() *cobra.Command {
	var req api.KeyRequest
	var workspaces []string
	var expires string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "add FILE",
		Short: "Grant public keys all workspaces, or the named ones",
		Long: `Grant the public keys in FILE all workspaces, or the named ones. FILE may be - for standard input, or the key itself.
Adding a key again replaces what it was granted.`,
		Example: "  sbx key add laptop.pub\n  sbx key add colleague.pub --name review --workspace api,web --expires 8h\n  sbx key add ada.pub --tenant acme",
		Args:    needs(0, "FILE"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) (err error) {
			lifetime, err := units.ParseDuration(expires)
			if err != nil {
				return err
			}
			req.LifetimeMS = (lifetime + time.Millisecond - 1).Milliseconds()
			// An empty value stays, to be refused: an unset shell variable must not grant everything.
			for _, list := range workspaces {
				req.Workspaces = append(req.Workspaces, strings.Split(list, ",")...)
			}
			if req.PublicKeys, err = readKeys(args[0]); err != nil {
				return err
			}
			keys, err := c.AddKeys(ctx, req)
			if err != nil {
				return err
			}
			return a.reportKeys(ctx, c, keys, asJSON)
		}),
	}
	cmd.Flags().StringVar(&req.Name, "name", "", "call it this instead of its comment")
	cmd.Flags().StringArrayVarP(&workspaces, "workspace", "w", nil, "grant only the workspaces with these `names`")
	cmd.Flags().StringVar(&expires, "expires", "never", "end the grant, and its sessions, after this `duration`")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func readKeys(arg string) (string, error) {
	if arg == "-" {
		arg = "/dev/stdin"
	}
	text, err := textfile.Read(arg)
	if _, unopened := errors.AsType[*fs.PathError](err); unopened {
		if strings.Contains(arg, " AAAA") || strings.Contains(arg, "\n") {
			return arg, nil
		}
		return "", problem.New(problem.NotFound, "%w", err).Next("give a file such as id_ed25519.pub")
	}
	return text, err
}

func (a *app) keyLs() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the keys, and say where the daemon listens",
		Example: "  sbx key ls --json",
		Args:    needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) error {
			keys, err := c.Keys(ctx)
			if err != nil {
				return err
			}
			return a.reportKeys(ctx, c, keys, asJSON)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) reportKeys(ctx context.Context, c *client.Client, keys []api.Key, asJSON bool) error {
	switch gateway, err := c.Gateway(ctx); {
	case err != nil:
		return err
	case gateway.Problem != "":
		a.say("sbx: note: the daemon does not listen for ssh: %s", gateway.Problem)
	case gateway.Address == "":
		a.say(`sbx: note: the daemon does not listen for ssh; put %s = "0.0.0.0:2222" in the config file, and run `+"`sbx daemon stop; sbx key ls`", config.SSHListen)
	default:
		a.say("listening on %s with the host key %s", gateway.Address, gateway.HostKey)
	}
	rows := [][]string{{"NAME", "FINGERPRINT", "WORKSPACES", "EXPIRES"}}
	for _, key := range keys {
		expires := "never"
		if key.ExpiresAt != nil {
			if expires = "expired"; time.Until(*key.ExpiresAt) > 0 {
				expires = units.FormatDuration(max(time.Until(*key.ExpiresAt).Round(time.Second), time.Second))
			}
		}
		rows = append(rows, []string{key.Name, key.Fingerprint, cmp.Or(strings.Join(key.Workspaces, ","), "*"), expires})
	}
	return a.report(asJSON, keys, rows...)
}

func (a *app) keyRm() *cobra.Command {
	return &cobra.Command{
		Use:     "rm KEY...",
		Aliases: []string{"remove"},
		Short:   "Revoke keys, by name or fingerprint, and end their sessions",
		Example: "  sbx key rm review",
		Args:    needs(-1, "KEY"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			return a.forEach(ctx, args, func(which string) error {
				keys, err := c.RemoveKeys(ctx, which)
				for _, key := range keys {
					a.say("removed %s %s", key.Fingerprint, key.Name)
				}
				return err
			})
		}),
	}
}
