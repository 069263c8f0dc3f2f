package main

import (
	"context"
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) usage() *cobra.Command {
	var req api.AccountRequest
	var since, until string
	var asJSON, asCSV bool
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Show the CPU, memory, storage and egress that have been used",
		Long: `Show what has been used over time, with a row for each tenant. CPUs and memory count at a workspace's size
while it runs, so one that sleeps costs storage alone. Removed workspaces stay in the account.

The operator sees every tenant, and a tenant only itself.`,
		Example: `  sbx usage --since 7d --by workspace
  sbx usage --tenant web --by label:project --json
  sbx usage --since 2026-01-01 --until 2026-02-01 --csv`,
		Args: needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) (err error) {
			if req.Since, err = parseSince(since); err != nil {
				return err
			}
			if req.Until, err = parseSince(until); err != nil {
				return problem.New(problem.Invalid, "--until: %q is neither a time nor a duration", until).Next("%s", problem.From(err).Hint)
			}
			account, err := c.Account(ctx, req)
			if err != nil {
				return err
			}
			for _, missing := range account.Missing {
				a.warn("sbx: %s", missing)
			}
			if asCSV {
				a.progress.clear()
				return writeAccountCSV(a.stdout, account)
			}
			return a.report(asJSON, account, accountRows(account)...)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&req.Tenant, "tenant", "", "show only the tenant of this `name`")
	flags.StringVar(&since, "since", "", "start at this `time`, date, or duration ago")
	flags.StringVar(&until, "until", "", "end at this `time`, date, or duration ago")
	flags.StringVar(&req.By, "by", "", "divide the rows by this `group`: workspace, or label:KEY")
	flags.BoolVar(&asCSV, "csv", false, "print the rows as CSV")
	jsonFlag(cmd, &asJSON)
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	return cmd
}

// rowNames gives the cells that say whose a row is.
func rowNames(account api.Account, row api.AccountRow) []string {
	switch {
	case account.By == "":
		return []string{row.Tenant}
	case row.Other:
		return []string{row.Tenant, "(other)"}
	}
	return []string{row.Tenant, row.Group}
}

func accountRows(account api.Account) [][]string {
	figures := func(c api.Consumption) []string {
		number := func(v float64, digits int) string { return strconv.FormatFloat(v, 'f', digits, 64) }
		return []string{number(c.VCPUSeconds, 1), number(c.MemoryGiBSeconds, 1), number(c.StorageGiBHours, 4), units.FormatSize(c.EgressBytes)}
	}
	heading := rowNames(account, api.AccountRow{Tenant: "TENANT", Group: strings.ToUpper(strings.TrimPrefix(account.By, "label:"))})
	rows := [][]string{append(heading, "VCPU-SECONDS", "MEMORY-GIB-SECONDS", "STORAGE-GIB-HOURS", "EGRESS")}
	for _, row := range account.Rows {
		rows = append(rows, append(rowNames(account, row), figures(row.Consumption)...))
	}
	if len(account.Rows) != 1 {
		rows = append(rows, append(rowNames(account, api.AccountRow{Tenant: "(all)"}), figures(account.Consumption)...))
	}
	return rows
}

func writeAccountCSV(w io.Writer, account api.Account) error {
	var since string
	if account.Since != nil {
		since = account.Since.Format(time.RFC3339)
	}
	heading := rowNames(account, api.AccountRow{Tenant: "tenant", Group: account.By})
	records := [][]string{append(heading, "vcpu_seconds", "memory_gib_seconds", "storage_gib_hours", "egress_bytes", "since", "until")}
	for _, row := range account.Rows {
		record := rowNames(account, row)
		for i, text := range record {
			record[i] = spreadsheetText(text)
		}
		for _, v := range []float64{row.VCPUSeconds, row.MemoryGiBSeconds, row.StorageGiBHours} {
			record = append(record, strconv.FormatFloat(v, 'f', -1, 64))
		}
		records = append(records, slices.Concat(record, []string{strconv.FormatInt(row.EgressBytes, 10), since, account.Until.Format(time.RFC3339)}))
	}
	return csv.NewWriter(w).WriteAll(records)
}

// spreadsheetText keeps a tenant's label from being run as a formula. One that begins with the mark itself
// gets it too, so a reader can always take one off.
func spreadsheetText(text string) string {
	if strings.IndexAny(strings.TrimSpace(text), "=+-@＝＋－＠'") == 0 || strings.IndexAny(text, "\t\r\n") == 0 {
		return "'" + text
	}
	return text
}
