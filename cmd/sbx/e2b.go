package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) e2b() *cobra.Command {
	help := func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd := &cobra.Command{
		Use:     "e2b",
		Short:   "Serve programs that were written for E2B's SDKs",
		Long:    "Serve programs that were written for E2B's SDKs. Each of their sandboxes is a workspace, and they see no other.",
		Example: `  eval "$(sbx e2b env)"`,
		Args:    needs(0),
		RunE:    help,
	}
	key := &cobra.Command{Use: "key", Short: "List and revoke the keys of the E2B API", Example: "  sbx e2b key ls", Args: needs(0), RunE: help}
	key.AddCommand(
		listing(a, "List the keys", "sbx e2b key ls", (*client.Client).E2BKeys, []string{"KEY", "AGE", "EXPIRES"}, func(t api.Token) []string {
			return []string{t.Name, age(t.CreatedAt), countdown(t.ExpiresAt)}
		}),
		a.removal("KEY", "Revoke keys, ending their calls", "sbx e2b key rm ci", (*client.Client).RemoveE2BKey))
	cmd.AddCommand(a.e2bEnv(), key, &cobra.Command{
		Use:     "stop",
		Short:   "Stop serving the E2B API, leaving its sandboxes and keys",
		Example: "  sbx e2b stop",
		Args:    needs(0),
		RunE:    a.request(func(ctx context.Context, c *client.Client, _ []string) error { return c.StopE2B(ctx) }),
	})
	a.tenantFlag(cmd)
	return cmd
}

func (a *app) e2bEnv() *cobra.Command {
	var req api.E2BRequest
	var asJSON bool
	var lifetime string
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Serve the E2B API, and print the variables that point an SDK at it",
		Long: `Serve the E2B API, and print the variables that point an SDK at it. They stay the same from one call to the next, and through a restart of the daemon.

The first call builds the template of a plain sandbox, which is slow.`,
		Example: `  eval "$(sbx e2b env)"
  sbx e2b env --key ci --expires 30d --json
  sbx e2b env --tenant acme`,
		Args: needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) (err error) {
			if req.LifetimeMS, err = parseMilliseconds(lifetime); err != nil {
				return fmt.Errorf("--expires: %w", err)
			}
			access, err := c.StartE2B(ctx, req)
			if err != nil {
				return err
			}
			if url := access.Env["E2B_API_URL"]; strings.HasPrefix(url, "https:") && access.Certificate != "" {
				a.say("sbx: note: clients must trust the certificate in %s", access.Certificate)
			} else if ca := os.Getenv("SBX_CA"); strings.HasPrefix(url, "https:") && ca != "" {
				a.say("sbx: note: clients must trust the certificate in %s", ca)
			} else if a.onServersLoopback(url) {
				a.say("sbx: note: %s is on the server's loopback; the setting e2b-listen there lets other machines in", url)
			}
			if asJSON {
				return a.report(true, access.Env)
			}
			a.progress.clear()
			var text strings.Builder
			for _, name := range slices.Sorted(maps.Keys(access.Env)) {
				fmt.Fprintf(&text, "export %s=%s\n", forShell(name), forShell(access.Env[name]))
			}
			_, err = a.stdout.WriteString(text.String())
			return err
		}),
	}
	cmd.Flags().StringVar(&req.Key, "key", "default", "the `name` of the key, which is made unless it exists")
	cmd.Flags().StringVar(&lifetime, "expires", "off", "let a new key last for this `duration`")
	a.silenceFlag(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}

// forShell quotes only what needs it, so that the lines also serve as an environment file.
func forShell(text string) string {
	if strings.Trim(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.:/-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
