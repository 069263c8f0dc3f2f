package sshgw

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// An Identity is the two keys that a state directory generates.
type Identity struct {
	// Host is the gateway's host key, the same for all workspaces.
	Host ssh.Signer
	// Owner is the key with which the directory's owner logs in.
	Owner ssh.Signer
}

// LoadIdentity reads the keys, and makes those that are missing. Any number of processes may do so at once.
func LoadIdentity(home layout.Home) (Identity, error) {
	host, err := loadKey(home.SSHHostKey())
	if err != nil {
		return Identity{}, err
	}
	owner, err := loadKey(home.SSHClientKey())
	return Identity{host, owner}, err
}

// Owns reports whether key is the owner's.
func (id Identity) Owns(key ssh.PublicKey) bool {
	return bytes.Equal(key.Marshal(), id.Owner.PublicKey().Marshal())
}

func loadKey(path string) (ssh.Signer, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = generateKey(path); err == nil {
			data, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return nil, err
	}
	key, err := ssh.ParsePrivateKey(data)
	if err != nil {
		return nil, problem.New(problem.Conflict, "the key %s is damaged: %w", path, err).Next("delete it, then run `sbx ssh-config` and `sbx daemon stop`")
	}
	return key, nil
}

// generateKey publishes by a link, which unlike a rename leaves the winner of a race in place.
func generateKey(path string) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(key, "sbx")
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	f, err := os.CreateTemp(dir, ".key.*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := errors.Join(pem.Encode(f, block), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Link(f.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.Sync(dir, filepath.Dir(dir))
}
