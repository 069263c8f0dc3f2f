package node

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/layout"
	"sbx/internal/state/secrets"
	"sbx/internal/sys/durable"
	"sbx/sshgw"
)

// relative has a state directory's paths as the shared files name them.
const relative = layout.Home("")

// keyFiles are made once for a tenant. With them a workspace is the same on any node: to ssh, to its git broker and to its own TLS clients.
func keyFiles() []string {
	return []string{relative.GitKey(), relative.SSHHostKey(), relative.SSHClientKey(), relative.Authority()}
}

// forNodes leaves out what is the routers' alone, such as tokens.
func forNodes(path string) bool {
	top, _, _ := strings.Cut(path, "/")
	return slices.Contains([]string{relative.GitKey(), relative.SSH(), filepath.Dir(relative.Authority()), string(relative.E2B())}, top)
}

// mirrored is what a state directory was last given, so that only those files are ever taken away again.
type mirrored struct {
	Secret string   `json:"secret_uid"`
	Paths  []string `json:"paths"`
}

// mirrorFiles gives a tenant's state directory the shared files, after seeing that those have the keys.
func (n *node) mirrorFiles(ctx context.Context, tenant string) error {
	// The directory is the tenant's to fill with links.
	own, err := os.OpenRoot(string(n.store.Home(tenant)))
	if err != nil {
		return err
	}
	defer own.Close()
	secret, err := n.cluster.EditShared(ctx, tenant, func(shared layout.Home) error { return seed(ctx, shared, own) })
	if err != nil {
		return err
	}
	files := secret.Files()
	maps.DeleteFunc(files, func(path string, _ []byte) bool { return !forNodes(path) })
	record, before := n.home.Node().Mirror(cluster.SecretName(tenant)), mirrored{}
	_ = durable.ReadRecord(record, format, &before) // without it, nothing is taken away
	for path, content := range files {
		old, missing := own.ReadFile(path)
		if missing == nil && bytes.Equal(old, content) {
			continue
		}
		if missing == nil && slices.Contains(keyFiles(), path) {
			n.log.Warn("a key of this host is replaced by the cluster's, and kept beside it", "tenant", tenant, "file", path)
			err = errors.Join(err, n.store.WriteFile(tenant, path+".replaced", old))
		}
		err = errors.Join(err, n.store.WriteFile(tenant, path, content))
	}
	for _, path := range before.Paths {
		// A Secret that was lost and made again has removed no stored secret. What grants access goes all the same.
		lost := before.Secret != string(secret.UID) && filepath.Dir(path) == relative.Secrets()
		if _, still := files[path]; !still && !lost {
			err = errors.Join(err, n.store.RemoveFile(tenant, path))
		}
	}
	if now := (mirrored{string(secret.UID), slices.Sorted(maps.Keys(files))}); err == nil && (now.Secret != before.Secret || !slices.Equal(now.Paths, before.Paths)) {
		return durable.WriteRecord(record, format, now)
	}
	return err
}

// seed gives shared files that no node has seen their keys. They are this host's if it has any, along with its stored
// secrets, so that a host that founds a cluster keeps all that it has, and so does a cluster that has lost its Secret.
func seed(ctx context.Context, shared layout.Home, own *os.Root) error {
	if _, err := os.Stat(shared.GitKey()); err == nil {
		return nil
	}
	paths := keyFiles()
	stored, _ := fs.ReadDir(own.FS(), relative.Secrets()) // there may be none
	for _, e := range stored {
		if secrets.CheckName(e.Name()) == nil {
			paths = append(paths, filepath.Join(relative.Secrets(), e.Name()))
		}
	}
	for _, path := range paths {
		content, err := own.ReadFile(path)
		to := filepath.Join(string(shared), path)
		if _, absent := os.Stat(to); absent == nil || errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err == nil {
			err = errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.WriteFile(to, content, 0o600))
		}
		if err != nil {
			return err
		}
	}
	// Each of these makes what is still missing.
	return errors.Join(
		only(sshgw.LoadIdentity(shared)), only(secrets.Store(shared).Authority(ctx)), only(checkouts.Seal(shared, checkouts.Grant{})),
		os.RemoveAll(shared.Authority()+".lock"),
	)
}
