package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/jobtext"
	"sbx/internal/base/names"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

// complete has the shell complete each command's arguments by the words in its usage, and its flags by their names.
func (a *app) complete(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		a.complete(sub)
	}
	words := strings.Fields(strings.NewReplacer("[flags]", "", "[", "", "]", "").Replace(cmd.Use))[1:]
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		word := ""
		if len(args) < len(words) {
			word = words[len(args)]
		} else if len(words) > 0 && strings.HasSuffix(words[len(words)-1], "...") {
			word = words[len(words)-1]
		}
		word = strings.TrimSuffix(word, "...")
		switch {
		case slices.Contains([]string{"FILE", "DIR", "FILE|DIR", "SRC", "DST"}, word):
			return nil, cobra.ShellCompDirectiveDefault
		case cmd.Name() == "attach" && word == "SESSION", cmd.Name() == "kill" && word == "ID":
			return a.jobCandidates(cmd.Context(), args, typed, word == "SESSION"), cobra.ShellCompDirectiveNoFileComp
		case namesSomethingNew(cmd, word):
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.candidates(cmd.Context(), word, typed), cobra.ShellCompDirectiveNoFileComp
	}
	for flag, word := range map[string]string{"from": "SNAPSHOT", "snapshot": "SNAPSHOT", "template": "TEMPLATE", "rescue": "NAME", "tenant": "TENANT", "volume": "VOLUME", "driver": "DRIVER", "isolation": "ISOLATION", "egress": "MODE", "on-expire": "ACTION"} {
		if cmd.Flags().Lookup(flag) != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
				return a.candidates(cmd.Context(), word, typed), cobra.ShellCompDirectiveNoFileComp
			}) // fails only for a flag that has one
		}
	}
	if cmd.Flags().Lookup("job") != nil {
		_ = cmd.RegisterFlagCompletionFunc("job", func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			return a.jobCandidates(cmd.Context(), args, typed, false), cobra.ShellCompDirectiveNoFileComp
		})
	}
}

// jobCandidates is candidates for the jobs of the workspace that args begins with. A Tab wakes no workspace.
func (a *app) jobCandidates(ctx context.Context, args []string, typed string, onlySessions bool) (words []string) {
	ctx, cancel := timeouts.Within(ctx, 3*time.Second)
	defer cancel()
	c, err := a.connect()
	if err != nil {
		return nil
	}
	defer c.Close()
	if len(args) == 0 {
		return nil
	}
	if w, err := c.Get(ctx, args[0]); err != nil || w.State != api.Running {
		return nil
	}
	all, _ := c.Processes(ctx, args[0])
	for _, p := range all {
		word := p.Session
		if word == "" && !onlySessions {
			word = strconv.Itoa(p.ID)
		} else if names.CheckSession(word) != nil {
			continue // The guest chose the word, and the user's shell will take it.
		}
		if strings.HasPrefix(word, typed) {
			words = append(words, word+"\t"+jobtext.State(p))
		}
	}
	return words
}

func namesSomethingNew(cmd *cobra.Command, word string) bool {
	switch cmd.CommandPath() {
	case "sbx snapshot", "sbx snapshot create", "sbx snapshot import":
		return word == "SNAPSHOT"
	case "sbx set", "sbx tenant set":
		return false
	}
	return slices.Contains([]string{"create", "build", "set"}, cmd.Name())
}

// candidates keeps quiet about failures, and does not wait long: someone has pressed Tab.
func (a *app) candidates(ctx context.Context, word, typed string) (names []string) {
	ctx, cancel := timeouts.Within(ctx, 3*time.Second)
	defer cancel()
	c, err := a.connect()
	if err != nil {
		return nil
	}
	defer c.Close()
	switch word {
	case "NAME", "A", "B":
		names = namesOf(ctx, c.List, func(w api.Workspace) string { return w.Name + "\t" + string(w.State) })
	case "REMOVED":
		names = namesOf(ctx, c.Removed, func(w api.RemovedWorkspace) string { return w.Name })
	case "SNAPSHOT":
		names = namesOf(ctx, c.Snapshots, func(s api.Snapshot) string { return s.Name })
	case "TEMPLATE":
		names = namesOf(ctx, c.Templates, func(t api.Template) string { return t.Name })
	case "VOLUME":
		names = namesOf(ctx, c.Volumes, func(v api.Volume) string { return v.Name })
	case "TOKEN":
		names = namesOf(ctx, c.Tokens, func(t api.Token) string { return t.Name })
	case "TENANT":
		names = namesOf(ctx, c.Tenants, func(t api.Tenant) string { return t.Name })
	case "SECRET":
		names = namesOf(ctx, c.Secrets, func(s api.StoredSecret) string { return s.Name })
	case "DRIVER":
		names = []string{"auto", "firecracker", "qemu", "gvisor"}
	case "ISOLATION":
		names = []string{"any", "vm", "microvm", "gvisor"}
	case "MODE":
		names = []string{"open", "public", "allow", "none"}
	case "ACTION":
		names = []string{api.ExpirePause, api.ExpireStop, api.ExpireDelete, api.ExpireDiscard}
	}
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) })
}

func namesOf[T any](ctx context.Context, list func(context.Context) ([]T, error), name func(T) string) (names []string) {
	all, _ := list(ctx)
	for _, item := range all {
		names = append(names, name(item))
	}
	return names
}
