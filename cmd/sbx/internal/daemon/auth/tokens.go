// Package auth keeps what guards the API over TCP: its tokens and its certificate.
package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

const (
	plainFormat = 1
	// format is that of a file with any scope in it. An older sbx would take such a token for one with all powers.
	format    = 2
	maxTokens = 1000
)

// stored has a digest alone, so that a copy of the state directory opens nothing.
type stored struct {
	api.Token
	Digest []byte `json:"sha256"`
}

// A Kind is a sort of token, with the words that errors use for it.
type Kind struct {
	// Noun is what one is called, and Command what manages them.
	Noun, Command string
	// Missing is the next step for a request that has none.
	Missing string
	Mint    func(api.Token) string
}

// A Store is the tokens of one kind in one state directory. Only its daemon has one.
type Store struct {
	path string
	kind Kind

	mu sync.Mutex
	// lives end when a token is removed, by its name.
	lives map[string]life
}

type life struct {
	context.Context
	end context.CancelFunc
}

// NewStore gives the tokens of sbx's own API.
func NewStore(home layout.Home) *Store {
	return NewStoreOf(home.Tokens(), Kind{
		Noun: "token", Command: "sbx token", Mint: func(api.Token) string { return "sbx_" + rand.Text() + rand.Text() },
		Missing: "make one on the host with `sbx token create`, and send it as `Authorization: Bearer TOKEN` or set SBX_TOKEN",
	})
}

// NewStoreOf gives the tokens in the file at path.
func NewStoreOf(path string, kind Kind) *Store {
	return &Store{path: path, kind: kind, lives: map[string]life{}}
}

func (s *Store) read() (all []stored, _ error) {
	if err := durable.ReadRecord(s.path, format, &all); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return all, nil
}

func (s *Store) change(edit func(all []stored) ([]stored, error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	all, err := s.read()
	if err == nil {
		all, err = edit(all)
	}
	if err != nil {
		return err
	}
	if slices.ContainsFunc(all, func(t stored) bool { return t.Scope != api.Scope{} }) {
		return durable.WriteRecord(s.path, format, all)
	}
	return durable.WriteRecord(s.path, plainFormat, all)
}

// Create makes a token. The result is the only place that has its secret.
func (s *Store) Create(req api.TokenRequest) (api.Token, error) {
	if err := cmp.Or(names.CheckToken(req.Name), principal.CheckScope(req.Scope)); err != nil {
		return api.Token{}, err
	}
	if req.LifetimeMS < 0 || req.LifetimeMS > units.MaxDuration.Milliseconds() {
		return api.Token{}, problem.New(problem.Invalid, "a token cannot last for %d ms", req.LifetimeMS).Next("use 0 for no limit")
	}
	token := api.Token{Name: req.Name, CreatedAt: time.Now().UTC(), Scope: req.Scope}
	if req.LifetimeMS > 0 {
		token.ExpiresAt = new(token.CreatedAt.Add(time.Duration(req.LifetimeMS) * time.Millisecond))
	}
	secret := s.kind.Mint(token)
	digest := sha256.Sum256([]byte(secret))
	err := s.change(func(all []stored) ([]stored, error) {
		if slices.ContainsFunc(all, func(t stored) bool { return t.Name == req.Name }) {
			return nil, problem.New(problem.Exists, "there is already a %s named %s", s.kind.Noun, req.Name).
				Next("choose another name, or run `%s rm %s`", s.kind.Command, req.Name)
		}
		if len(all) >= maxTokens {
			return nil, problem.New(problem.Conflict, "there are %d %ss already", maxTokens, s.kind.Noun).Next("remove some with `%s rm`", s.kind.Command)
		}
		return append(all, stored{token, digest[:]}), nil
	})
	token.Secret = secret
	return token, err
}

// List includes those that have expired.
func (s *Store) List() ([]api.Token, error) {
	all, err := s.read()
	list := []api.Token{}
	for _, t := range all {
		list = append(list, t.Token)
	}
	return list, err
}

// Remove revokes a token, and ends what is being done with it.
func (s *Store) Remove(name string) error {
	return s.change(func(all []stored) ([]stored, error) {
		at := slices.IndexFunc(all, func(t stored) bool { return t.Name == name })
		if at < 0 {
			return nil, problem.New(problem.NotFound, "there is no %s named %q", s.kind.Noun, name).Next("`%s ls` lists them", s.kind.Command)
		}
		s.end(name)
		return slices.Delete(all, at, at+1), nil
	})
}

// RemoveOfTenant is Remove for all the tokens of a tenant, if it has any.
func (s *Store) RemoveOfTenant(name string) error {
	if err := names.CheckTenant(name); err != nil {
		return err
	}
	return s.change(func(all []stored) ([]stored, error) {
		return slices.DeleteFunc(all, func(t stored) bool {
			if t.Tenant == name {
				s.end(t.Name)
			}
			return t.Tenant == name
		}), nil
	})
}

func (s *Store) end(name string) {
	if l, used := s.lives[name]; used {
		l.end()
		delete(s.lives, name)
	}
}

// Check is Identify for a kind of token that has no scopes.
func (s *Store) Check(secret string) (name string, valid context.Context, _ error) {
	who, valid, err := s.Identify(secret)
	return who.Token, valid, err
}

// Identify says who has that secret, and gives a context that ends when the token is removed or expires.
func (s *Store) Identify(secret string) (who principal.Principal, valid context.Context, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all, err := s.read()
	digest := sha256.Sum256([]byte(secret))
	at := slices.IndexFunc(all, func(t stored) bool { return subtle.ConstantTimeCompare(t.Digest, digest[:]) == 1 })
	// Why the tokens cannot be read is not for a stranger to know.
	if err != nil || at < 0 || all[at].ExpiresAt != nil && time.Now().After(*all[at].ExpiresAt) {
		return who, nil, problem.New(problem.Unauthorized, "the request has no valid %s", s.kind.Noun).Next("%s", s.kind.Missing)
	}
	t := all[at]
	l, used := s.lives[t.Name]
	if !used {
		l.Context, l.end = context.WithCancel(context.Background())
		if t.ExpiresAt != nil {
			time.AfterFunc(time.Until(*t.ExpiresAt), l.end)
		}
		s.lives[t.Name] = l
	}
	return principal.Principal{Token: t.Name, Scope: t.Scope}, l, nil
}
