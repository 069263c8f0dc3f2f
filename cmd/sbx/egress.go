package main

import (
	"context"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"sbx/internal/base/units"
	"sbx/internal/state/netpolicy"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) egress() *cobra.Command {
	var propose, asJSON bool
	cmd := &cobra.Command{
		Use:   "egress NAME",
		Short: "Show or change what a workspace may reach, and with which secrets",
		Long: `Show a workspace's network policy, its secrets and its latest denials, or change them.

The flags are those of create. Entries are added to the lists, and any --allow sets the mode to allow.
A change holds at once, and closes the connections that it no longer allows.`,
		Example: `  sbx egress api
  sbx egress api --allow example.com:443 --remove '*.example.org'
  sbx egress api --egress none
  sbx egress api --allow "$(sbx egress api --propose)"`,
		Args: needs(0, "NAME"),
	}
	cmd.RunE = a.request(func(ctx context.Context, c *client.Client, args []string) error {
		change, err := changeFrom(cmd.Flags(), noSettings)
		if err != nil {
			return err
		}
		change.Remove, change.RemoveSecrets = listFlag(cmd.Flags(), "remove"), listFlag(cmd.Flags(), "remove-secret")
		var report api.EgressReport
		if reflect.ValueOf(change).IsZero() {
			report, err = c.Egress(ctx, args[0])
		} else {
			report, err = c.ChangeEgress(ctx, args[0], change)
		}
		switch {
		case err != nil:
			return err
		case propose:
			var rows [][]string
			for _, entry := range report.Proposal {
				rows = append(rows, []string{entry})
			}
			return a.report(asJSON, report.Proposal, rows...)
		}
		if err := a.report(asJSON, report, policyRows(report)...); err != nil || asJSON || len(report.Denials) == 0 {
			return err
		}
		rows := [][]string{{}, {"DENIED", "PROTOCOL", "TIMES", "LAST", "REASON"}}
		for _, e := range report.Denials {
			rows = append(rows, []string{e.Target, e.Protocol, strconv.Itoa(e.Count), age(e.Time) + " ago", e.Detail})
		}
		return a.report(false, nil, rows...)
	})
	flags := cmd.Flags()
	flags.SortFlags = false
	registerEgress(flags)
	flags.StringArray("remove", nil, "take this `entry` off the lists; "+netpolicy.HostName+":PORT closes a host port")
	flags.StringArray("remove-secret", nil, "withdraw the secret of this `name`")
	flags.BoolVar(&propose, "propose", false, "print an allowlist that covers what it has reached, one entry a line")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func policyRows(report api.EgressReport) [][]string {
	rows := [][]string{{"egress", string(report.Mode)}}
	for _, entry := range report.Allow {
		if report.Mode != api.EgressAllow {
			entry += " (only in the mode allow)"
		}
		rows = append(rows, []string{"allow", entry})
	}
	for _, entry := range report.Deny {
		rows = append(rows, []string{"deny", entry})
	}
	for _, port := range report.HostPorts {
		rows = append(rows, []string{"host-port", fmt.Sprintf("%s:%d", netpolicy.HostName, port)})
	}
	for _, secret := range report.Secrets {
		rows = append(rows, []string{"secret", secret.Name + "@" + strings.Join(secret.Hosts, ",")})
	}
	if report.BandwidthBytes > 0 {
		rows = append(rows, []string{"bandwidth", units.FormatSize(report.BandwidthBytes) + "/s"})
	}
	if report.Ceiling != nil {
		ceiling, _ := netpolicy.Parse(*report.Ceiling) // the daemon has checked it
		rows = append(rows, []string{"ceiling", ceiling.String()})
	}
	return append(rows, []string{"max-connections", strconv.Itoa(report.MaxConnections)})
}
