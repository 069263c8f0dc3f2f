package auth

import (
	"time"

	"sbx/cmd/sbx/internal/principal"
)

// Digest finds a valid token by its name. What is signed with its digest therefore goes when it does.
func (s *Store) Digest(name string) (_ principal.Principal, digest []byte, valid bool) {
	all, _ := s.read() // none is valid then
	for _, t := range all {
		if t.Name == name && (t.ExpiresAt == nil || time.Now().Before(*t.ExpiresAt)) {
			return principal.Principal{Token: t.Name, Scope: t.Scope}, t.Digest, true
		}
	}
	return principal.Principal{}, nil, false
}
