package e2b

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/secrets"
	"sbx/pkg/api"
)

func (f *Front) volumeNode(c *frontCall, id string) (string, error) {
	nodes, err := f.placed(c, volumeKey(id), true)
	if err != nil || nodes == nil {
		return "", cmp.Or(err, noVolume(id))
	}
	return nodes[0], nil
}

func (f *Front) createVolume(c *frontCall) error {
	var asked struct{ Name string }
	body, unread := peek(c, &asked)
	if err := cmp.Or(unread, names.CheckVolume(asked.Name)); err != nil {
		return err
	}
	// A volume on a lost node keeps its name until it is deleted, or else its files would seem to have vanished.
	key, node := volumeKey(namePrefix+asked.Name), ""
	if nodes, err := f.placed(c, key, false); err != nil {
		return err
	} else if nodes != nil {
		if node = nodes[0]; failedWith(f.checkNode(node), problem.NotFound) {
			return problem.New(problem.Exists, "there is already a volume named %s, on the lost node %s", asked.Name, node).Next("destroy it, or choose another name")
		}
	}
	return c.give(f.askToMake(c, key, node, body))
}

func (f *Front) toVolume(c *frontCall) error {
	id := c.PathValue("id")
	node, err := f.volumeNode(c, id)
	if err != nil {
		return err
	}
	r, err := f.ask(c, node, nil)
	if c.Method == http.MethodDelete && gone(r, err) {
		err = cmp.Or(f.unplace(c, volumeKey(id), node), err)
	}
	return c.give(r, err)
}

// serveSecrets does on a tenant's shared files what a server does on its own. The nodes mirror them.
func (f *Front) serveSecrets(c *frontCall, handle func(*Server, *call) error) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	var r *reply
	serve := func(home layout.Home) (err error) {
		s := &Server{ctx: c.ctx, vault: sharedVault(home)}
		if s.secrets, err = openTable[secret](home.E2B().Secrets(), f.Log); err != nil {
			return err
		}
		r = &reply{header: http.Header{}}
		again := c.Clone(c.ctx)
		again.Body = io.NopCloser(bytes.NewReader(body))
		return handle(s, &call{Request: again, w: r, ctx: c.ctx, key: c.key})
	}
	if c.Method == http.MethodGet {
		f.Cluster.Refresh(c.ctx, c.tenant.name)
		err = serve(f.Tenants.Home(c.tenant.name))
	} else if err = f.Cluster.Edit(c.ctx, c.tenant.name, serve); err == nil {
		f.Cluster.Sync(c.ctx, c.tenant.name)
	}
	return c.give(r, err)
}

type sharedVault layout.Home

func (v sharedVault) SetSecret(_ context.Context, name, value string) (api.StoredSecret, error) {
	return secrets.Store(v).Set(name, value)
}

func (v sharedVault) RemoveSecret(_ context.Context, name string) error {
	return secrets.Store(v).Remove(name)
}
