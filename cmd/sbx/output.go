package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
)

func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print the result as JSON")
}

// report prints a result: v as JSON, or else the rows as a table.
func (a *app) report(asJSON bool, v any, rows ...[]string) error {
	a.progress.clear()
	if asJSON {
		encoder := json.NewEncoder(a.stdout)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(v)
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			// An empty cell would shift the columns for awk.
			if cells[i] = termtext.Line(cell); cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// silenceFlag is the --quiet of the commands that do slow work. A listing's is [quietFlag].
func (a *app) silenceFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&a.progress.quiet, "quiet", "q", false, "print only results and errors: no progress, notes or set-up output")
}

// say tells the person at the terminal something that is neither a result nor a failure.
func (a *app) say(format string, args ...any) {
	if !a.progress.quiet {
		a.warn(format, args...)
	}
}

// warn tells of a failure, which --quiet does not hide.
func (a *app) warn(format string, args ...any) {
	a.progress.clear()
	fmt.Fprintln(a.stderr, termtext.Line(fmt.Sprintf(format, args...)))
}

func age(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return units.FormatDuration(max(time.Since(t), time.Second))
}

// forEach goes on after a failure, so that one bad name does not spare the rest.
func (a *app) forEach(ctx context.Context, names []string, do func(name string) error) (outcome error) {
	for _, name := range names {
		err := do(name)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			a.complain(err)
			outcome = exitCode(codeFailure)
		}
	}
	return outcome
}
