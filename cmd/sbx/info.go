package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/envvar"
	"sbx/internal/base/units"
	"sbx/pkg/client"
)

func (a *app) info() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "info NAME",
		Short:   "Describe a workspace",
		Example: "  sbx info api --json",
		Args:    needs(0, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			w, err := c.Get(ctx, args[0])
			if err != nil {
				return err
			}
			firstRef := w.Ref
			if firstRef == w.Branch || firstRef == w.Head() {
				firstRef = ""
			}
			rows := [][]string{
				{"name", w.Name}, {"state", string(w.State)}, {"problem", w.Problem},
				{"driver", w.Driver}, {"isolation", w.Isolation}, {"template", w.Template}, {"tools", strings.Join(w.Tools, ", ")},
				{"repo", w.Repo}, {"branch", w.Head()}, {"first ref", firstRef}, {"push", w.Push}, {"parent", w.Parent}, {"snapshot", w.Snapshot},
				{"user", w.User}, {"workdir", w.Workdir},
				{"cpus", strconv.Itoa(w.CPUs)}, {"memory", units.FormatSize(w.MemoryBytes)}, {"disk", units.FormatSize(w.DiskBytes)},
				{"services", strings.Join(w.Services, ", ")}, {"volumes", describeMounts(w.Volumes)}, {"labels", strings.Join(envvar.List(w.Labels), ", ")},
				{"created", w.CreatedAt.Local().Format(time.RFC3339)},
			}
			if !asJSON {
				// A broken workspace has none, and an older daemon cannot tell.
				settings, _ := c.Settings(ctx, w.Name)
				rows = append(rows, []string{"variables", strings.Join(settings.Env, ", ")})
				for _, command := range settings.OnStart {
					rows = append(rows, []string{"on start", command})
				}
			}
			rows = append(rows, containmentRows(w)...)
			rows = slices.Concat(rows, timerRows(w), storeRows(w))
			return a.report(asJSON, w, slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" })...)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
