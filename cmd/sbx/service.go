package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) service() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "service",
		Short:   "Look after the Compose services of a workspace",
		Long:    "Look after the Compose services of a workspace. `sbx exec` and `sbx logs` take --service too.",
		Example: "  sbx service ls api\n  sbx service restart api worker",
		Args:    needs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	list := a.serviceVerb("ls", "List the services", func(c *client.Client, ctx context.Context, name string, _ ...string) ([]api.Service, error) {
		return c.Services(ctx, name)
	})
	list.Use, list.Example, list.Args = "ls NAME", "  sbx service ls api", needs(0, "NAME")
	cmd.AddCommand(list,
		a.serviceVerb("start", "Start services, or all, and wait until they are ready", (*client.Client).StartServices),
		a.serviceVerb("stop", "Stop services, or all, until they are started or the workspace boots", (*client.Client).StopServices),
		a.serviceVerb("restart", "Stop services, or all, and start them", (*client.Client).RestartServices))
	return cmd
}

// serviceVerb makes a command that ends by listing the services.
func (a *app) serviceVerb(verb, short string, do func(*client.Client, context.Context, string, ...string) ([]api.Service, error)) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     verb + " NAME [SERVICE...]",
		Short:   short,
		Example: "  sbx service " + verb + " api db",
		Args:    needs(-1, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			services, err := do(c, ctx, args[0], args[1:]...)
			if err != nil {
				return err
			}
			return a.report(asJSON, services, serviceRows(services)...)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func serviceRows(services []api.Service) [][]string {
	rows := [][]string{{"SERVICE", "STATE", "HEALTH", "RESTARTS", "PORTS", "IMAGE", "PROBLEM"}}
	for _, s := range services {
		var ports []string
		for _, p := range s.Ports {
			ports = append(ports, fmt.Sprintf("%d:%d", p.Published, p.Target))
		}
		rows = append(rows, []string{s.Name, serviceState(s), string(s.Health), strconv.Itoa(s.Restarts), strings.Join(ports, ","), s.Image, s.Problem})
	}
	return rows
}

func serviceState(s api.Service) string {
	if s.Exit != nil && s.State != api.ServiceStopped {
		return fmt.Sprintf("%s(%d)", s.State, s.Exit.Code)
	}
	return string(s.State)
}
