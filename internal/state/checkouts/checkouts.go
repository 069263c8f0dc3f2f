// Package checkouts holds the records of a workspace's repositories: where they
// are, what the workspace may do with their origins, and their last known state.
package checkouts

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

const format = 1

// A Grant is a workspace's access to repositories. Its forks have the same.
type Grant struct {
	// ID names the create that made it, whose login the daemon may still know.
	ID string `json:"id,omitempty"`
	Access
}

// Contents is the part of a machine's record that tells of repositories.
type Contents struct {
	Repos []Repo `json:"repos"`
	// Grant passes to a workspace that is made from the machine, if Seal shows
	// that it was made here. An imported snapshot could name any repository.
	Grant Grant  `json:"grant"`
	Seal  []byte `json:"seal"`
}

// Seal vouches for a grant. Only the daemon calls it, and not twice at once.
func Seal(home layout.Home, g Grant) ([]byte, error) {
	key, err := os.ReadFile(home.GitKey())
	if errors.Is(err, fs.ErrNotExist) {
		key = []byte(rand.Text())
		err = durable.WriteFile(home.GitKey(), key, 0o600)
	}
	if err != nil {
		return nil, err
	}
	mac := hmac.New(sha256.New, key)
	err = json.NewEncoder(mac).Encode(g)
	return mac.Sum(nil), err
}

// State is the last look at a workspace's checkouts.
type State struct {
	Checkouts []api.GitState `json:"checkouts"`
	// Final says that the look was the last thing before a pause or a stop.
	Final bool `json:"final"`
	// Stale says that it comes from a parent or a snapshot, and the guest is yet to be asked.
	Stale bool `json:"stale,omitempty"`
}

// Read gives the state of repos. One that is missing or damaged is merely not known.
func Read(dir layout.Workspace, repos []Repo) State {
	var s State
	if len(repos) > 0 {
		_ = durable.ReadRecord(dir.GitState(), format, &s)
	}
	for _, r := range repos {
		// After a restore, the state may be of other repositories.
		if !slices.ContainsFunc(s.Checkouts, func(c api.GitState) bool { return c.Dir == r.Dir && c.Origin == r.Origin }) {
			s = State{}
		}
	}
	if len(s.Checkouts) == 0 {
		s = State{Checkouts: []api.GitState{}}
		for _, r := range repos {
			s.Checkouts = append(s.Checkouts, r.Unseen())
		}
	}
	return s
}

// Write leaves no older state behind if it fails, since that could pass for final.
func (s State) Write(dir layout.Workspace) error {
	err := durable.WriteRecord(dir.GitState(), format, s)
	if err != nil {
		return errors.Join(err, durable.Remove(dir.GitState()))
	}
	return nil
}
