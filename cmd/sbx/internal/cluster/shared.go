package cluster

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

const sharedLabel = Group + "/shared"

// A Secret holds the files that all of one tenant's state directories have in common, such as
// keys and stored secrets. The stores of a single host therefore serve a cluster unchanged.
type Secret struct {
	metav1.ObjectMeta `json:"metadata"`
	// Data is by each file's path within a state directory, in hexadecimal, since a key can hold no slash.
	Data map[string][]byte `json:"data,omitempty"`
}

// SecretName gives the name of the Secret of a tenant, or of the operator.
func SecretName(tenant string) string {
	if tenant == "" {
		return "sbx-shared"
	}
	return "sbx-shared." + tenant
}

// Tenant undoes [SecretName].
func (s *Secret) Tenant() string { return s.Labels[sharedLabel] }

// Files gives the contents by their paths within a state directory.
func (s *Secret) Files() map[string][]byte {
	files := map[string][]byte{}
	for key, content := range s.Data {
		if path, err := hex.DecodeString(key); err == nil && filepath.IsLocal(string(path)) {
			files[string(path)] = content
		}
	}
	return files
}

// Mirror makes home hold the Secret's files and no others.
func (s *Secret) Mirror(home layout.Home) error {
	have, err := readFiles(home)
	if err != nil {
		return err
	}
	for path, content := range s.Files() {
		before, exists := have[path]
		if delete(have, path); exists && bytes.Equal(before, content) {
			continue
		}
		path = filepath.Join(string(home), path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), durable.WriteFile(path, content, 0o600)); err != nil {
			return err
		}
	}
	for path := range have {
		if err := os.Remove(filepath.Join(string(home), path)); err != nil {
			return err
		}
	}
	return nil
}

// EditShared lets edit change a copy of a tenant's shared files, and keeps what it leaves there.
// It calls edit again if somebody else was quicker.
func (c *Cluster) EditShared(ctx context.Context, tenant string, edit func(layout.Home) error) (*Secret, error) {
	for {
		secret, err := c.Secrets.Fetch(ctx, SecretName(tenant))
		write := c.Secrets.Update
		if problem.Is(err, problem.NotFound) {
			secret, write = &Secret{ObjectMeta: metav1.ObjectMeta{Name: SecretName(tenant), Labels: map[string]string{sharedLabel: tenant}}}, c.Secrets.Create
		} else if err != nil {
			return nil, err
		}
		if changed, err := secret.edit(edit); err != nil || !changed {
			return secret, err
		}
		if secret, err = write(ctx, secret); !problem.Is(err, problem.Conflict) && !problem.Is(err, problem.Exists) {
			return secret, err
		}
	}
}

func (s *Secret) edit(edit func(layout.Home) error) (changed bool, _ error) {
	dir, err := os.MkdirTemp("", "sbx-shared-")
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(dir)
	home := layout.Home(dir)
	if err := s.Mirror(home); err != nil {
		return false, err
	}
	if err := edit(home); err != nil {
		return false, err
	}
	files, err := readFiles(home)
	if err != nil || maps.EqualFunc(files, s.Files(), bytes.Equal) {
		return false, err
	}
	s.Data = map[string][]byte{}
	for path, content := range files {
		s.Data[hex.EncodeToString([]byte(path))] = content
	}
	return true, nil
}

func readFiles(home layout.Home) (map[string][]byte, error) {
	if err := os.MkdirAll(string(home), 0o700); err != nil {
		return nil, err
	}
	files, tree := map[string][]byte{}, os.DirFS(string(home))
	return files, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[path], err = fs.ReadFile(tree, path)
		}
		return err
	})
}
