package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/pkg/client"
)

func (a *app) logs() *cobra.Command {
	var follow, asJSON, raw bool
	var job, service string
	var cmd *cobra.Command
	cmd = &cobra.Command{
		Use:   "logs NAME",
		Short: "Show a workspace's console and what sbx did to it, or a job's or a service's output",
		Long: `Show a workspace's console, and what sbx did to it. The last 1 to 2 MiB are kept.
Control characters from the guest are shown as escapes.

With --job it shows the last 1 MiB that a job or a session has printed, waking a paused workspace.
Colours are kept, and other escape sequences left out.`,
		Example: "  sbx logs api --follow\n  sbx logs api --job 3\n  sbx logs api --service db",
		Args:    needs(0, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			if cmd.Flags().Changed("job") {
				return a.jobLog(ctx, c, args[0], job, logForm{follow, asJSON, raw})
			}
			if raw {
				return problem.New(problem.Invalid, "--raw is for a job's output").Next("add --job ID, or leave --raw out")
			}
			open := c.Logs
			if service != "" {
				open = func(ctx context.Context, name string, follow bool) (io.ReadCloser, error) {
					return c.ServiceLogs(ctx, name, service, follow)
				}
			}
			log, err := open(ctx, args[0], follow)
			if err != nil {
				return err
			}
			defer log.Close()
			for lines := bufio.NewReaderSize(log, maxLogLine); ; {
				// A line without end is shown in parts.
				line, err := lines.ReadSlice('\n')
				if err := a.printLogLine(string(line), asJSON); err != nil {
					return err
				}
				if errors.Is(err, io.EOF) || ctx.Err() != nil {
					return context.Cause(ctx)
				}
				if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
					return err
				}
			}
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on showing what is added")
	cmd.Flags().StringVar(&job, "job", "", "show the output of the job with this `ID`, or of the session with this name")
	cmd.Flags().StringVar(&service, "service", "", "show the output of this Compose `service`, waking the workspace")
	cmd.MarkFlagsMutuallyExclusive("job", "service")
	cmd.Flags().BoolVar(&asJSON, "json", false, `print each line as {"line": "..."}`)
	cmd.Flags().BoolVar(&raw, "raw", false, "print a job's very bytes, escape sequences and all")
	cmd.MarkFlagsMutuallyExclusive("json", "raw")
	return cmd
}

func (a *app) printLogLine(line string, asJSON bool) (err error) {
	if asJSON && line != "" {
		return json.NewEncoder(a.stdout).Encode(map[string]string{"line": strings.TrimRight(line, "\r\n")})
	}
	_, err = io.WriteString(a.stdout, termtext.Lines(line))
	return err
}
