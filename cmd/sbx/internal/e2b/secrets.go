package e2b

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

const (
	// grantPrefix begins the names of this API's secrets among sbx's own.
	grantPrefix = "E2B_"

	secretOpening  = "${e2b.secrets."
	secretIDPrefix = "sec_"
	maxSecrets     = 1000
)

// A secret describes one of sbx's stored secrets, which has the value.
type secret struct {
	ID          string            `json:"secretID"`
	Name        string            `json:"name"`
	Version     int               `json:"currentVersion"`
	Metadata    map[string]string `json:"metadata"`
	CreatedAt   time.Time         `json:"createdAt"`
	UpdatedAt   time.Time         `json:"updatedAt"`
	Randomized  bool              `json:"randomizedPlaceholder"`
	Placeholder string            `json:"placeholder,omitempty"`
}

// A vault is where sbx's stored secrets are.
type vault interface {
	SetSecret(ctx context.Context, name, value string) (api.StoredSecret, error)
	RemoveSecret(ctx context.Context, name string) error
}

func secretRoutes() map[string]func(*Server, *call) error {
	return map[string]func(*Server, *call) error{
		"POST /secrets":        (*Server).createSecret,
		"GET /secrets":         (*Server).listSecrets,
		"GET /secrets/{id}":    (*Server).getSecret,
		"POST /secrets/{id}":   (*Server).updateSecret,
		"DELETE /secrets/{id}": (*Server).deleteSecret,
	}
}

func (x secret) storedName() string { return grantPrefix + strings.ToUpper(x.ID) }

func (s *Server) findSecret(idOrName string) (secret, error) {
	x, found := s.secrets.find(func(x secret) bool { return x.ID == idOrName || x.Name == strings.ToLower(idOrName) })
	if !found {
		return x, problem.New(problem.NotFound, "the secret %.140q was not found", idOrName)
	}
	return x, nil
}

// changingSecrets reads the request before it keeps other changes waiting.
func (s *Server) changingSecrets(c *call, asked any, change func() error) error {
	if err := c.decode(asked); err != nil {
		return err
	}
	release, err := s.turns.take(c.ctx, "secrets/")
	if err != nil {
		return err
	}
	defer release()
	return change()
}

func (s *Server) storeSecret(x secret, value string) error {
	if err := checkMetadata(x.Metadata); err != nil {
		return err
	}
	if _, err := s.vault.SetSecret(s.ctx, x.storedName(), value); err != nil {
		return err
	}
	return s.secrets.put(x.ID, x)
}

func (s *Server) createSecret(c *call) error {
	var asked struct {
		Name, Value           string
		Metadata              map[string]string
		RandomizedPlaceholder bool
	}
	return s.changingSecrets(c, &asked, func() error {
		name, now := strings.ToLower(asked.Name), time.Now().UTC()
		switch _, missing := s.findSecret(name); {
		case !isName(name, 128) || strings.HasPrefix(name, secretIDPrefix):
			// It is not quoted, since it may be a value in the wrong place.
			return invalid("that cannot name a secret").Next("use up to 128 letters, digits, dots, hyphens and underscores, and do not begin with %s", secretIDPrefix)
		case missing == nil:
			return problem.New(problem.Exists, "there is already a secret named %s", name).Next("update it")
		case len(s.secrets.all()) >= maxSecrets:
			return problem.New(problem.Conflict, "there are %d secrets already", maxSecrets).Next("destroy some")
		}
		x := secret{ID: secretIDPrefix + randomHex(10), Name: name, Version: 1, Metadata: orEmpty(asked.Metadata), CreatedAt: now, UpdatedAt: now}
		if x.Randomized, x.Placeholder = asked.RandomizedPlaceholder, secretOpening+name+"}"; x.Randomized {
			x.Placeholder = secretOpening + "v2." + randomHex(16) + "}"
		}
		if err := s.storeSecret(x, asked.Value); err != nil {
			return err
		}
		return c.reply(http.StatusCreated, x)
	})
}

func (s *Server) updateSecret(c *call) error {
	var asked struct {
		Value    string
		Metadata *map[string]string
	}
	return s.changingSecrets(c, &asked, func() error {
		x, err := s.findSecret(c.PathValue("id"))
		if err != nil {
			return err
		}
		x.Version, x.UpdatedAt, x.Metadata = x.Version+1, time.Now().UTC(), *cmp.Or(asked.Metadata, &x.Metadata)
		if err := s.storeSecret(x, asked.Value); err != nil {
			return err
		}
		x.Placeholder = ""
		return c.reply(http.StatusOK, x)
	})
}

func (s *Server) deleteSecret(c *call) error {
	return s.changingSecrets(c, &struct{}{}, func() error {
		x, err := s.findSecret(c.PathValue("id"))
		if err != nil {
			return err
		}
		if err := s.vault.RemoveSecret(s.ctx, x.storedName()); err != nil && !failedWith(err, problem.NotFound) {
			return err
		}
		if err := s.secrets.remove(x.ID); err != nil {
			return err
		}
		return c.reply(http.StatusNoContent, nil)
	})
}

func (s *Server) getSecret(c *call) error {
	x, err := s.findSecret(c.PathValue("id"))
	if err != nil {
		return err
	}
	if c.query("includePlaceholder") == "false" {
		x.Placeholder = ""
	}
	return c.reply(http.StatusOK, x)
}

func (s *Server) listSecrets(c *call) error {
	return replyPage(c, s.secrets.all(), func(x secret) string { return position(x.CreatedAt, x.ID) }, func(x secret) secret { return x })
}
