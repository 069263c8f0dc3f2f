package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

type setOptions struct {
	api.SetRequest
	env, envFiles, labels []string
}

func (a *app) set() *cobra.Command {
	var o setOptions
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Change a workspace's variables, labels and start commands",
		Long: `Change a workspace's variables, labels and start commands, without waking it, and list them. Values of variables are not shown.

Commands and shells that start afterwards have the new variables; those that run keep theirs.
A new start command also runs now, if the workspace does. Removing one ends no process.`,
		Example: `  sbx set api --env LOG_LEVEL=debug --unset-env DEBUG
  sbx set api --label owner=payments --on-start 'npm run dev'
  sbx set api`,
		Args: needs(0, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			req, err := o.request()
			if err != nil {
				return err
			}
			settings, err := c.Set(ctx, args[0], req)
			if err != nil {
				return err
			}
			var rows [][]string
			for _, kind := range []struct {
				flag   string
				values []string
			}{{"env", settings.Env}, {"label", envvar.List(settings.Labels)}, {"on-start", settings.OnStart}} {
				for _, value := range kind.values {
					rows = append(rows, []string{kind.flag, value})
				}
			}
			if len(rows) == 0 {
				a.say("%s has no variables, labels or start commands of its own", args[0])
			}
			return a.report(asJSON, settings, rows...)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVarP(&o.env, "env", "e", nil, "set `NAME=VALUE` for every new command; a bare NAME takes the value here")
	flags.StringArrayVar(&o.envFiles, "env-file", nil, "read such variables from a `file`")
	flags.StringArrayVar(&o.UnsetEnv, "unset-env", nil, "remove the variable with this `name`")
	flags.StringArrayVarP(&o.labels, "label", "l", nil, "attach `KEY=VALUE` to the workspace")
	flags.StringArrayVar(&o.UnsetLabels, "unset-label", nil, "remove the label with this `key`")
	flags.StringArrayVar(&o.OnStart, "on-start", nil, "add a shell `command` to those that run after each boot from disk")
	flags.StringArrayVar(&o.UnsetOnStart, "unset-on-start", nil, "remove this `command` from them")
	flags.BoolVar(&o.ClearOnStart, "clear-on-start", false, "remove them all, apart from those given with --on-start")
	a.silenceFlag(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (o *setOptions) request() (api.SetRequest, error) {
	req := o.SetRequest
	req.Env, req.Labels = map[string]string{}, envvar.Map(o.labels)
	for _, path := range o.envFiles {
		if err := envvar.ReadFile(req.Env, path); err != nil {
			return req, fmt.Errorf("--env-file: %w", err)
		}
	}
	for _, entry := range o.env {
		envvar.Set(req.Env, entry)
		name, _, _ := strings.Cut(entry, "=")
		if _, set := req.Env[name]; !set {
			return req, problem.New(problem.Invalid, "--env %.140q has no value, and there is no such variable here", name).Next("write NAME=VALUE, or remove it with --unset-env")
		}
	}
	return req, nil
}
