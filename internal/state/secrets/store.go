package secrets

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/lock"
	"sbx/pkg/api"
)

const format = 1

// A Store is the secrets of one state directory.
type Store layout.Home

type record struct {
	Value string    `json:"value"`
	SetAt time.Time `json:"set_at"`
}

func (s Store) stored(name string) string { return filepath.Join(layout.Home(s).Secrets(), name) }
func (s Store) unnamed(ref string) string { return filepath.Join(layout.Home(s).HeldSecrets(), ref) }

func (s Store) write(path string, v any) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := durable.WriteRecord(path, format, v); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(dir), string(s))
}

// Set stores a value, which running workspaces use from their next request on.
func (s Store) Set(name, value string) (api.StoredSecret, error) {
	if err := CheckName(name); err != nil {
		return api.StoredSecret{}, err
	}
	value, err := Clean(name, value)
	if err != nil {
		return api.StoredSecret{}, err
	}
	r := record{value, time.Now().UTC()}
	return api.StoredSecret{Name: name, SetAt: r.SetAt}, s.write(s.stored(name), r)
}

// List describes the stored secrets, by name. A damaged one has no time.
func (s Store) List() ([]api.StoredSecret, error) {
	list := []api.StoredSecret{}
	entries, err := os.ReadDir(layout.Home(s).Secrets())
	if errors.Is(err, fs.ErrNotExist) {
		return list, nil
	}
	for _, e := range entries {
		if CheckName(e.Name()) == nil {
			var r record
			_ = durable.ReadRecord(s.stored(e.Name()), format, &r)
			list = append(list, api.StoredSecret{Name: e.Name(), SetAt: r.SetAt})
		}
	}
	return list, err
}

// Remove deletes a stored secret.
func (s Store) Remove(name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	if _, err := os.Lstat(s.stored(name)); errors.Is(err, fs.ErrNotExist) {
		return problem.New(problem.NotFound, "there is no stored secret named %s", name).Next("`sbx secret ls` lists them")
	}
	return durable.Remove(s.stored(name))
}

// Value reads the present value of a workspace's secret.
func (s Store) Value(secret api.Secret) (string, error) {
	if err := CheckName(secret.Name); err != nil {
		return "", err
	}
	path, next := s.stored(secret.Name), "run `sbx secret set "+secret.Name+"` on the host, or export it before --secret"
	if secret.Ref != "" {
		path, next = s.unnamed(filepath.Base(secret.Ref)), "grant it again with `sbx egress NAME --secret "+secret.Name+"@HOST`"
	}
	var r record
	// The reason is left out, since a guest reads this and a parser's error quotes its input.
	if err := durable.ReadRecord(path, format, &r); err != nil || r.Value == "" {
		return "", problem.New(problem.NotFound, "the secret %s has no value", secret.Name).Next("%s", next)
	}
	return r.Value, nil
}

// Pin stores a value that has no name, for as long as something refers to it.
// Until pin is closed, [Store.Sweep] spares it even if nothing does.
func (s Store) Pin(value string) (ref string, pin io.Closer, err error) {
	ref = rand.Text()
	if err := os.MkdirAll(layout.Home(s).HeldSecrets(), 0o700); err != nil {
		return "", nil, err
	}
	held, err := lock.Try(s.unnamed(ref + pinSuffix))
	if err != nil {
		return "", nil, err
	}
	if err := s.write(s.unnamed(ref), record{value, time.Now().UTC()}); err != nil {
		held.Close()
		return "", nil, err
	}
	return ref, held, nil
}

const pinSuffix = ".pin"

// Sweep deletes the values from [Store.Pin] that are not pinned and not among those that inUse gives.
func (s Store) Sweep(inUse func() (map[string]bool, error)) error {
	entries, _ := os.ReadDir(layout.Home(s).HeldSecrets()) // there may be none yet
	var loose []string
	for _, e := range entries {
		// A pin is let go only after its reference is published, so it is looked at first.
		if pinned, err := lock.Held(s.unnamed(e.Name() + pinSuffix)); filepath.Ext(e.Name()) == "" && err == nil && !pinned {
			loose = append(loose, e.Name())
		}
	}
	if len(loose) == 0 {
		return nil
	}
	used, err := inUse()
	if err != nil {
		return err
	}
	for _, ref := range loose {
		if !used[ref] {
			err = errors.Join(err, os.RemoveAll(s.unnamed(ref+pinSuffix)), durable.Remove(s.unnamed(ref)))
		}
	}
	return err
}
