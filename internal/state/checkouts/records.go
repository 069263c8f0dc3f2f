package checkouts

import (
	"crypto/sha256"
	"fmt"

	"sbx/internal/base/gitaddr"
	"sbx/pkg/api"
)

// BrokerURL is the git broker, on the gateway of every workspace. It is kept in guests' checkouts.
const BrokerURL = "http://198.19.255.1:9419/"

// A Repo is a checkout in a guest.
type Repo struct {
	Dir    string `json:"dir"`
	Origin string `json:"origin"`
	// Submodules are directories too.
	Submodules []string `json:"submodules,omitempty"`
	// RefsKey is that of the checkout on the host that it was made from.
	RefsKey string `json:"refs_key,omitempty"`
}

// Unseen is the state of a checkout that has not been looked at.
func (r Repo) Unseen() api.GitState {
	return api.GitState{Dir: r.Dir, Origin: r.Origin, DirtyFiles: []string{}, Unpushed: map[string]int{}}
}

// Access is all that a workspace may do with the user's credentials. [Seal]
// covers its JSON, so any change to that encoding voids the stored grants.
type Access struct {
	Sources []Source `json:"sources"`
	// Push is "all", "none", or patterns of branch names with commas between them.
	Push string `json:"push"`
}

// A Place is an address without credentials, and whether it may be sent any.
type Place struct {
	Address  string `json:"address"`
	Stranger bool   `json:"stranger,omitempty"`
}

// A Source is a repository that a guest may use.
type Source struct {
	Place
	// FetchOnly is for a submodule, which the user did not choose.
	FetchOnly bool `json:"fetch_only,omitempty"`
	// LFS is the server for its large files, if that is not its own.
	LFS Place `json:"lfs,omitzero"`
}

// ID is the same in every workspace, so that a clone of a guest need not be changed.
func (s Source) ID() string {
	a, _ := gitaddr.Parse(s.Address) // the name is only for people
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %t %t", s.Address, s.Stranger, s.FetchOnly))
	return fmt.Sprintf("%s-%x.git", a.Name(), sum[:6])
}

// URL is where a guest finds the source.
func (s Source) URL() string { return BrokerURL + s.ID() }
