package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/secrets"
	"sbx/pkg/api"
)

// grant gives the secrets that a workspace has after a change. They hold no values.
func (m *Manager) grant(ctx context.Context, before []api.Secret, change api.EgressChange, env map[string]string) ([]api.Secret, error) {
	after := slices.Clone(before)
	drop := func(name string) (found bool) {
		n := len(after)
		after = slices.DeleteFunc(after, func(s api.Secret) bool { return s.Name == name })
		return len(after) < n
	}
	for _, name := range change.RemoveSecrets {
		if err := secrets.CheckName(name); err != nil {
			return nil, err
		}
		if !drop(name) {
			return nil, problem.New(problem.NotFound, "the workspace has no secret named %s", name).Next("`sbx egress NAME` lists its secrets")
		}
	}
	for _, asked := range change.Secrets {
		if drop(asked.Name); len(after) >= secrets.MaxGrants {
			return nil, problem.New(problem.Invalid, "a workspace can have %d secrets", secrets.MaxGrants).Next("grant fewer")
		}
		granted, err := m.grantOne(ctx, asked, env)
		if err != nil {
			return nil, err
		}
		after = append(after, granted)
	}
	for _, secret := range after {
		if _, set := env[secret.Name]; set {
			return nil, problem.New(problem.Invalid, "%s is both a secret and a variable of the workspace", secret.Name).
				Next("leave it out of --env and --env-file, whose values the guest can read")
		}
	}
	return after, nil
}

func (m *Manager) grantOne(ctx context.Context, asked api.Secret, env map[string]string) (api.Secret, error) {
	granted := api.Secret{Name: asked.Name}
	if err := secrets.CheckName(asked.Name); err != nil {
		return granted, err
	}
	hosts, err := secrets.ParseHosts(asked.Name, asked.Hosts)
	if err != nil {
		return granted, err
	}
	granted.Hosts = hosts.Strings()
	var value string
	if asked.Value == "" {
		value, err = secrets.Store(m.home).Value(granted)
	} else {
		value, err = secrets.Clean(asked.Name, asked.Value)
	}
	if err != nil {
		return granted, err
	}
	for name, text := range env {
		// A short value may be part of another by chance.
		if name != asked.Name && (text == value || len(value) >= 8 && strings.Contains(text, value)) {
			return granted, problem.New(problem.Invalid, "the variable %s holds the value of the secret %s", name, asked.Name).
				Next("leave it out of --env and --env-file, whose values the guest can read")
		}
	}
	if asked.Value != "" {
		granted.Ref, err = m.hold(ctx, value)
	}
	return granted, err
}

// hold keeps a value until ctx ends, and after that for as long as a record refers to it.
func (m *Manager) hold(ctx context.Context, value string) (ref string, err error) {
	ref, pin, err := secrets.Store(m.home).Hold(value)
	if err == nil {
		context.AfterFunc(ctx, func() {
			pin.Close()
			m.sweepSecrets()
		})
	}
	return ref, err
}

// holdAgain copies the values of a snapshot's secrets, since it may be removed at any time.
func (m *Manager) holdAgain(ctx context.Context, inherited []api.Secret) (own []api.Secret, err error) {
	for _, secret := range inherited {
		value, missing := secrets.Store(m.home).Value(secret)
		if missing != nil {
			progress.Notice(ctx, "%v: %s", missing, problem.From(missing).Hint)
		} else if secret.Ref != "" {
			if secret.Ref, err = m.hold(ctx, value); err != nil {
				return nil, err
			}
		}
		own = append(own, secret)
	}
	return own, nil
}

// sweepSecrets deletes the held values that no workspace or snapshot refers to.
func (m *Manager) sweepSecrets() {
	if err := secrets.Store(m.home).Sweep(m.secretsInUse); err != nil {
		m.log.Warn("could not delete the secrets that are no longer used", "error", err)
	}
}

// secretsInUse fails if any record cannot be read, since that may refer to any.
func (m *Manager) secretsInUse() (map[string]bool, error) {
	used := map[string]bool{}
	note := func(c api.Containment) {
		for _, secret := range c.Secrets {
			used[secret.Ref] = true
		}
	}
	// A reference passes to a fork or a snapshot while its workspace is still
	// there. So one that went unseen at its source is found by a later look.
	for range 2 {
		all, err := m.names()
		if err != nil {
			return nil, err
		}
		for _, name := range all {
			r, err := readRecord(m.home.Workspace(name))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
			note(r.Containment)
		}
	}
	snapshots, err := os.ReadDir(m.home.Snapshots())
	if err != nil {
		return nil, err
	}
	for _, entry := range snapshots {
		origin, _, err := m.snapshots.Inspect(entry.Name())
		if err != nil && !problem.Is(err, problem.NotFound) {
			return nil, err
		}
		note(origin.Containment)
	}
	return used, nil
}
