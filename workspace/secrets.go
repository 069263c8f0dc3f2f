package workspace

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/secrets"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

// grant gives the secrets that a workspace has after a change. They hold no values.
func (c *containment) grant(ctx context.Context, before []api.Secret, change api.EgressChange, env map[string]string) ([]api.Secret, error) {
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
		granted, err := c.grantOne(ctx, asked, env)
		if err != nil {
			return nil, err
		}
		after = append(after, granted)
	}
	return after, checkNamesApart(after, env)
}

func checkNamesApart(granted []api.Secret, env map[string]string) error {
	for _, secret := range granted {
		if _, set := env[secret.Name]; set {
			return problem.New(problem.Invalid, "%s is both a secret and a variable of the workspace", secret.Name).
				Next("leave it out of --env and --env-file, whose values the guest can read")
		}
	}
	return nil
}

func checkValueApart(secret, value string, env map[string]string) error {
	for name, text := range env {
		// A short value may be part of another by chance.
		if name != secret && (text == value || len(value) >= 8 && strings.Contains(text, value)) {
			return problem.New(problem.Invalid, "the variable %s holds the value of the secret %s", name, secret).
				Next("leave it out of --env and --env-file, whose values the guest can read")
		}
	}
	return nil
}

// checkApart keeps new variables from showing the guest the secrets that it has been granted.
func (c *containment) checkApart(granted []api.Secret, env map[string]string) error {
	err := checkNamesApart(granted, env)
	for _, secret := range granted {
		if value, missing := secrets.Store(c.home).Value(secret); missing == nil && err == nil {
			err = checkValueApart(secret.Name, value, env)
		}
	}
	return err
}

func (c *containment) grantOne(ctx context.Context, asked api.Secret, env map[string]string) (api.Secret, error) {
	granted := api.Secret{Name: asked.Name, Header: asked.Header}
	if err := cmp.Or(secrets.CheckName(asked.Name), secrets.CheckHeader(asked.Header)); err != nil {
		return granted, err
	}
	hosts, err := secrets.ParseHosts(asked.Name, asked.Hosts)
	if err != nil {
		return granted, err
	}
	granted.Hosts = hosts.Strings()
	var value string
	if asked.Value == "" {
		value, err = secrets.Store(c.home).Value(granted)
	} else {
		value, err = secrets.Clean(asked.Name, asked.Value)
	}
	if err != nil {
		return granted, err
	}
	if err := checkValueApart(asked.Name, value, env); err != nil {
		return granted, err
	}
	if asked.Value != "" {
		granted.Ref, err = c.pinValue(ctx, value)
	}
	return granted, err
}

// pinValue keeps a value until ctx ends, and after that for as long as a record refers to it.
func (c *containment) pinValue(ctx context.Context, value string) (ref string, err error) {
	ref, pin, err := secrets.Store(c.home).Pin(value)
	if err == nil {
		context.AfterFunc(ctx, func() {
			pin.Close()
			c.sweepSecrets()
		})
	}
	return ref, err
}

// pinInherited copies the values of a snapshot's secrets, since it may be removed at any time.
func (c *containment) pinInherited(ctx context.Context, inherited []api.Secret) (own []api.Secret, err error) {
	for _, secret := range inherited {
		value, missing := secrets.Store(c.home).Value(secret)
		if missing != nil {
			progress.Notice(ctx, "%v: %s", missing, problem.From(missing).Hint)
		} else if secret.Ref != "" {
			if secret.Ref, err = c.pinValue(ctx, value); err != nil {
				return nil, err
			}
		}
		own = append(own, secret)
	}
	return own, nil
}

// sweepSecrets deletes the held values that no workspace or snapshot refers to.
func (c *containment) sweepSecrets() {
	if err := secrets.Store(c.home).Sweep(c.secretsInUse); err != nil {
		c.log.Warn("could not delete the secrets that are no longer used", "error", err)
	}
}

// secretsInUse fails if any record cannot be read, since that may refer to any.
func (c *containment) secretsInUse() (map[string]bool, error) {
	c.moving.RLock()
	defer c.moving.RUnlock()
	used := map[string]bool{}
	note := func(granted api.Containment) {
		for _, secret := range granted.Secrets {
			used[secret.Ref] = true
		}
	}
	// A reference passes to a fork or a snapshot while its workspace is still
	// there. So one that went unseen at its source is found by a later look.
	for range 2 {
		all, err := c.names()
		if err != nil {
			return nil, err
		}
		for _, name := range all {
			// A supervisor may be about to rename the one to the other, for a daemon that has died.
			for _, path := range []string{c.home.Workspace(name).NextRecord(), c.home.Workspace(name).Record()} {
				var r record
				if err := durable.ReadRecord(path, format, &r); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return nil, err
				}
				note(r.Containment)
			}
		}
		removed, err := c.removedWorkspaces()
		if err != nil {
			return nil, err
		}
		for _, k := range removed {
			// A damaged one must not keep every unused value on the disk for days.
			note(c.readRemoved(k).record.Containment)
		}
	}
	snapshots, err := os.ReadDir(c.home.Snapshots())
	if err != nil {
		return nil, err
	}
	for _, entry := range snapshots {
		origin, _, err := c.snapshots.Inspect(entry.Name())
		if err != nil && !problem.Is(err, problem.NotFound) {
			return nil, err
		}
		note(origin.Containment)
	}
	return used, nil
}

// secretsByValue gives secrets their values in place of where those are kept:
// a reference is new at each create, and a stored value may have been changed.
func (c *containment) secretsByValue(granted []api.Secret) (list []api.Secret, err error) {
	for _, secret := range granted {
		if secret.Value, err = secrets.Store(c.home).Value(secret); err != nil {
			return nil, err
		}
		secret.Ref = ""
		list = append(list, secret)
	}
	return list, nil
}
