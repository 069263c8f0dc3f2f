package main

import (
	"context"

	"github.com/spf13/cobra"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) pause() *cobra.Command {
	var hold bool
	cmd := a.power("pause", "Save a workspace's memory to disk and free its host processes", func(c *client.Client, ctx context.Context, name string) (api.Workspace, error) {
		if hold {
			return c.Hold(ctx, name)
		}
		return c.Pause(ctx, name)
	})
	cmd.Flags().BoolVar(&hold, "hold", false, "let only resume or start wake it, and no connection")
	return cmd
}

func (a *app) resume() *cobra.Command {
	return a.power("resume", "Wake a paused workspace with its processes, or boot a stopped one", (*client.Client).Start)
}

func (a *app) stop() *cobra.Command {
	return a.power("stop", "Shut a workspace down, keeping its files but not its processes", (*client.Client).Stop)
}

func (a *app) start() *cobra.Command {
	return a.power("start", "Boot a stopped workspace, or wake a paused one", (*client.Client).Start)
}

// power makes one of the verbs that change a state. Each succeeds on a workspace that is already in that state.
func (a *app) power(verb, short string, change func(*client.Client, context.Context, string) (api.Workspace, error)) *cobra.Command {
	var asJSON bool
	var labels selector
	cmd := &cobra.Command{
		Use:     verb + " NAME...",
		Short:   short,
		Example: "  sbx " + verb + " api try-1",
		Args:    labels.namesOrLabels,
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			names, err := labels.names(ctx, c, args)
			if err != nil {
				return err
			}
			changed := []api.Workspace{}
			outcome := a.forEach(ctx, names, func(name string) error {
				w, err := change(c, ctx, name)
				if err == nil {
					changed = append(changed, w)
					a.say("%s is %s", w.Name, w.State)
				}
				return err
			})
			if err := a.report(asJSON, changed); err != nil {
				return err
			}
			return outcome
		}),
	}
	labels.register(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}
