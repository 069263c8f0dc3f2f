package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// A selector picks workspaces by their labels.
type selector []string

func (s *selector) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP((*[]string)(s), "label", "l", nil, "take the workspaces with this `KEY[=VALUE]`; several must all match")
}

// check refuses an empty key, which is more likely an unset shell variable than a label.
func (s *selector) check(*cobra.Command, []string) error {
	if slices.ContainsFunc(*s, func(label string) bool { return label == "" || label[0] == '=' }) {
		return errors.New("--label needs a key")
	}
	return nil
}

// namesOrLabels is the argument check of a verb that takes either.
func (s *selector) namesOrLabels(cmd *cobra.Command, args []string) error {
	if len(*s) == 0 {
		return needs(-1, "NAME")(cmd, args)
	}
	if len(args) > 0 {
		return errors.New("give names or --label, not both")
	}
	return s.check(cmd, args)
}

func (s *selector) list(ctx context.Context, c *client.Client) ([]api.Workspace, error) {
	all, err := c.List(ctx)
	return slices.DeleteFunc(all, func(w api.Workspace) bool {
		return slices.ContainsFunc(*s, func(label string) bool {
			key, want, exact := strings.Cut(label, "=")
			value, ok := w.Labels[key]
			return !ok || exact && value != want
		})
	}), err
}

// names gives the arguments, or else the workspaces that match, which may be none.
func (s *selector) names(ctx context.Context, c *client.Client, args []string) ([]string, error) {
	if len(*s) == 0 {
		return args, nil
	}
	list, err := s.list(ctx, c)
	for _, w := range list {
		args = append(args, w.Name)
	}
	return args, err
}

// failedWith reports whether the daemon refused a request with the given code.
func failedWith(err error, code problem.Code) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Code == string(code)
}
