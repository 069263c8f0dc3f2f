package main

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"sbx/cmd/sbx/internal/config"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) store() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "store",
		Short: "List and tidy a store in S3, and back workspaces up to one",
		Long: `A store is a prefix in an S3 bucket, s3://BUCKET/PREFIX. It holds exported snapshots, offloaded
workspaces and backups, as layers that they share. The setting "store" names the usual one.`,
		Example: "  sbx store ls s3://bucket/sbx\n  sbx store prune",
		Args:    needs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.storeLs(), a.storeRm(), a.storePrune(), a.storeBackup(), a.storeAdopt())
	return cmd
}

func inS3(text string) bool { return strings.HasPrefix(text, "s3://") }

func storeFlag(cmd *cobra.Command, store *string) {
	cmd.Flags().StringVar(store, "store", "", "the `address` of the store, in place of the setting")
}

// storeRequest reads the setting anew, since the daemon keeps the one that it started with. Another machine has its own.
func (a *app) storeRequest(given ...string) (api.StoreRequest, error) {
	if named := strings.Join(given, ""); named != "" || a.host != "" || actingAsTenant() {
		return api.StoreRequest{Store: named}, nil
	}
	settings, err := config.Load()
	store, _ := settings.Lookup(config.Store)
	return api.StoreRequest{Store: store}, err
}

func actingAsTenant() bool { return os.Getenv("SBX_TENANT") != "" }

func (a *app) storeLs() *cobra.Command {
	var asJSON, quiet bool
	cmd := &cobra.Command{
		Use:     "ls [STORE]",
		Aliases: []string{"list"},
		Short:   "List the snapshots and workspaces in a store",
		Example: "  sbx store ls\n  sbx store ls s3://bucket/sbx --json",
		Args:    needs(1),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			req, err := a.storeRequest(args...)
			if err != nil {
				return err
			}
			list, err := c.ListStored(ctx, api.ListStoredRequest{StoreRequest: req})
			if err != nil {
				return err
			}
			rows := [][]string{{"ADDRESS", "KIND", "NAME", "HOLDS", "SIZE", "AGE"}}
			for _, s := range list {
				row := []string{s.Address, s.Kind, s.Name, "files", units.FormatSize(s.DataBytes), age(s.TakenAt)}
				if s.Problem != "" {
					row[3], row[4], row[5] = "unreadable", "", ""
				} else if s.Memory {
					row[3] = "processes"
				}
				rows = append(rows, row)
			}
			return a.report(asJSON, list, namesIf(quiet, rows)...)
		}),
	}
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the addresses")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) storeRm() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:     "rm ADDRESS...",
		Short:   "Delete exported snapshots or backups; `sbx store prune` then frees their layers",
		Example: "  sbx store rm s3://bucket/sbx/ready",
		Args:    cobra.MinimumNArgs(1),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			return a.forEach(ctx, args, func(address string) error {
				return c.RemoveStored(ctx, api.RemoveStoredRequest{Address: address, Force: force})
			})
		}),
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "delete even a workspace that another host has offloaded")
	return cmd
}

func (a *app) storePrune() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "prune [STORE]",
		Short: "Delete the layers that nothing in a store needs",
		Long: `Delete the layers that nothing in a store needs. Other hosts may be using it meanwhile.
The layers of a transfer that was cut short stay for a day, so that it can go on.`,
		Example: "  sbx store prune s3://bucket/sbx",
		Args:    needs(1),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			req, err := a.storeRequest(args...)
			if err != nil {
				return err
			}
			pruned, err := c.PruneStore(ctx, req)
			if err != nil {
				return err
			}
			return a.report(asJSON, pruned, []string{"Freed " + units.FormatSize(pruned.FreedBytes)})
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) storeBackup() *cobra.Command {
	var asJSON bool
	var req api.BackupRequest
	cmd := &cobra.Command{
		Use:   "backup NAME",
		Short: "Copy a workspace to a store, and print the backup's address",
		Long: `Copy a workspace to a store with its settings, volumes and processes, and print the backup's address.
The workspace goes on, and only what has changed is sent. A backup stays until it is removed.`,
		Example: "  sbx store backup api --store s3://bucket/sbx",
		Args:    needs(0, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) (err error) {
			if req.StoreRequest, err = a.storeRequest(req.Store); err != nil {
				return err
			}
			sent, err := c.Backup(ctx, args[0], req)
			if err != nil {
				return err
			}
			return a.reportSent(asJSON, sent)
		}),
	}
	storeFlag(cmd, &req.Store)
	cmd.Flags().BoolVar(&req.DiskOnly, "disk-only", false, "leave out the processes of a running workspace")
	verifyFlag(cmd, &req.Verify)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func verifyFlag(cmd *cobra.Command, verify *bool) {
	cmd.Flags().BoolVar(verify, "verify", false, "read every layer back from S3, and send again those that are damaged")
}

func (a *app) reportSent(asJSON bool, sent api.Sent) error {
	a.say("Sent %s for %s of files", units.FormatSize(sent.SentBytes), units.FormatSize(sent.DataBytes))
	return a.report(asJSON, sent, []string{sent.Address})
}

func (a *app) storeAdopt() *cobra.Command {
	var asJSON bool
	var name string
	cmd := &cobra.Command{
		Use:   "adopt ADDRESS",
		Short: "Carry a workspace on from its backup, and print its name",
		Long: `Carry a workspace on from its backup, with the same ID and settings, and print its name. It is fetched
when it is first used. It keeps its secrets and its access to repositories if this host has the other's git.key.`,
		Example: `  sbx store adopt "$address" --as api`,
		Args:    needs(0, "ADDRESS"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			w, err := c.Adopt(ctx, api.AdoptRequest{Address: args[0], Name: name})
			if err != nil {
				return err
			}
			return a.report(asJSON, w, []string{w.Name})
		}),
	}
	cmd.Flags().StringVar(&name, "as", "", "use this `name` in place of its own")
	jsonFlag(cmd, &asJSON)
	return cmd
}
