package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"sbx/internal/base/termtext"
	"sbx/pkg/client"
)

func (a *app) logs() *cobra.Command {
	var follow, asJSON bool
	cmd := &cobra.Command{
		Use:   "logs NAME",
		Short: "Show a workspace's console, and what sbx did to it",
		Long: `Show a workspace's console, and what sbx did to it. The last 1 to 2 MiB are kept.
Control characters from the guest are shown as escapes.`,
		Example: "  sbx logs api --follow",
		Args:    needs(0, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			log, err := c.Logs(ctx, args[0], follow)
			if err != nil {
				return err
			}
			defer log.Close()
			for lines := bufio.NewReaderSize(log, 64<<10); ; {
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
	cmd.Flags().BoolVar(&asJSON, "json", false, `print each line as {"line": "..."}`)
	return cmd
}

func (a *app) printLogLine(line string, asJSON bool) (err error) {
	if asJSON && line != "" {
		return json.NewEncoder(a.stdout).Encode(map[string]string{"line": strings.TrimRight(line, "\r\n")})
	}
	_, err = io.WriteString(a.stdout, termtext.Lines(line))
	return err
}
