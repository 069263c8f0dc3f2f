package workspace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

// Settings gives what [Manager.Set] changes.
func (c *containment) Settings(_ context.Context, name string) (api.WorkspaceSettings, error) {
	w, err := c.observe(name)
	if err != nil {
		return api.WorkspaceSettings{}, err
	}
	if w.state == api.Broken {
		return api.WorkspaceSettings{}, w.usable()
	}
	return w.settings(), nil
}

func (w *workspace) settings() api.WorkspaceSettings {
	settings := api.WorkspaceSettings{
		Env: append([]string{}, slices.Sorted(maps.Keys(w.record.Env))...), Labels: map[string]string{}, OnStart: w.startCommands(),
	}
	maps.Copy(settings.Labels, w.record.Labels)
	return settings
}

// Set changes a workspace's variables, labels and start commands, in any state and without waking it. Publishing its record commits.
func (c *containment) Set(ctx context.Context, name string, req api.SetRequest) (settings api.WorkspaceSettings, err error) {
	err = c.withLock(ctx, name, func(ctx context.Context, w *workspace) error {
		before := *w
		if err := c.applySettings(w, req); err != nil {
			return err
		}
		settings = w.settings()
		changes := slices.Concat(differences("variable", before.record.Env, w.record.Env), differences("label", before.record.Labels, w.record.Labels),
			differences("start command", asSet(before.startCommands()), asSet(settings.OnStart)))
		if len(changes) == 0 {
			return nil
		}
		// Ctrl-C does not apply: there is no way back once the supervisor has been asked.
		if err := c.publishSettings(context.WithoutCancel(ctx), w, &before); err != nil {
			return err
		}
		if w.state == api.Running && !maps.Equal(before.record.Labels, w.record.Labels) {
			c.supervisors.LabelsChanged(ctx, w.dir)
		}
		c.audit(name).Record(api.AuditEvent{Kind: api.AuditSet, Detail: strings.Join(changes, "; ")})
		added := slices.DeleteFunc(w.startCommands(), func(command string) bool { return slices.Contains(before.startCommands(), command) })
		c.settleStartCommands(w)
		c.runStartCommands(ctx, w, added)
		return nil
	})
	return settings, err
}

// applySettings changes w, and nothing that it shares with a copy.
func (c *containment) applySettings(w *workspace, req api.SetRequest) (err error) {
	for _, secret := range w.record.Containment.Secrets {
		if slices.Contains(req.UnsetEnv, secret.Name) {
			return problem.New(problem.Invalid, "%s is a secret of %s, and not a variable", secret.Name, w.name).Next("withdraw it with `sbx egress %s --remove-secret %s`", w.name, secret.Name)
		}
	}
	if w.record.Env, err = edited(w.record.Env, req.UnsetEnv, req.Env); err != nil {
		return problem.New(problem.NotFound, "%s was given no variable %w", w.name, err).
			Next("`sbx set %s` lists those that it was; one from the image or the devcontainer.json can only be given another value", w.name)
	}
	if w.record.Labels, err = edited(w.record.Labels, req.UnsetLabels, req.Labels); err != nil {
		return problem.New(problem.NotFound, "%s has no label %w", w.name, err).Next("`sbx set %s` lists them", w.name)
	}
	return cmp.Or(envvar.Check(w.record.Env), c.checkApart(w.record.Containment.Secrets, req.Env), checkLabels(w.record.Labels), w.editStartCommands(req))
}

// edited fails with a key that is to be unset and is not there.
func edited(before map[string]string, unset []string, set map[string]string) (map[string]string, error) {
	after := map[string]string{}
	maps.Copy(after, before)
	for _, key := range unset {
		if _, found := before[key]; !found {
			// What follows an equals sign is a value, given by mistake.
			key, _, _ = strings.Cut(key, "=")
			return nil, fmt.Errorf("%.140q", key)
		}
		delete(after, key)
	}
	maps.Copy(after, set)
	return after, nil
}

func asSet(items []string) map[string]string {
	set := map[string]string{}
	for _, item := range items {
		set[item] = ""
	}
	return set
}

// differences names the keys alone, since values may be secrets.
func differences(what string, before, after map[string]string) (changes []string) {
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if _, stays := after[key]; !stays {
			changes = append(changes, fmt.Sprintf("unset the %s %.60q", what, key))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(after)) {
		if old, had := before[key]; !had || old != after[key] {
			changes = append(changes, fmt.Sprintf("set the %s %.60q", what, key))
		}
	}
	return changes
}

func (c *containment) publishSettings(ctx context.Context, w, before *workspace) error {
	if maps.Equal(w.record.Env, before.record.Env) && w.record.NextOnStart == nil {
		return w.record.write(w.dir) // A supervisor reads the labels from there.
	}
	return c.publishRecord(ctx, w, func() error {
		return c.supervisors.Set(ctx, w.dir, supervisorapi.Settings{Env: envvar.List(w.record.Env), OnStart: w.startSequences()})
	})
}

// runStartCommands does not fail: the commands are stored, and one may be for a server that was started by hand.
func (s *stateDir) runStartCommands(ctx context.Context, w *workspace, commands []string) {
	if len(commands) == 0 {
		return
	}
	if w.state != api.Running {
		progress.Notice(ctx, "%s is %s, so the new start commands first run when it next boots from its disk", w.name, w.state)
		return
	}
	defer s.locks.admitSessions(w.name)()
	if err := s.supervisors.RunNow(ctx, w.dir, sequencesOf(commands)); err != nil {
		progress.Notice(ctx, "the new start commands are stored, but were not all run: %v", err)
	}
}
