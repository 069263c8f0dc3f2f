package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strings"

	"sbx/cmd/sbx/internal/e2b/envd"
	"sbx/internal/base/progress"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// replyLine answers a task as sbx's own API would, so that an error keeps its code and its hint.
func (c *call) replyLine(result string, err error) error {
	if err != nil {
		return c.reply(http.StatusOK, sessionproto.Line[string]{Error: sessionproto.Error(err)})
	}
	return c.reply(http.StatusOK, sessionproto.Line[string]{Result: &result})
}

func (b *Backend) ensureKey(c *call) error {
	var req api.TokenRequest
	if err := c.decode(&req); err != nil {
		return err
	}
	keys, err := b.Keys()
	if err != nil {
		return c.replyLine("", err)
	}
	key, err := keys.Ensure(req)
	return c.replyLine(keys.ForFront(key), err)
}

// lend has the operator build the template of a plain sandbox, once for all tenants, whose own users may not be able to.
func (b *Backend) lend(c *call, at site) error {
	var tenant string
	options, err := b.Options()
	if err := cmp.Or(c.decode(&tenant), err); err != nil {
		return err
	}
	(&Server{Options: options, site: at}).prepareAloud(c)
	b.Lend(c.ctx, tenant, PlainTemplate) // the front reads to the end of the reply
	return nil
}

// prepareAloud answers in lines.
func (s *Server) prepareAloud(c *call) {
	defer s.Busy()()
	lines := json.NewEncoder(c.w)
	end := sessionproto.Line[string]{Result: new("")}
	if err := s.Prepare(progress.With(c.ctx, func(e progress.Event) {
		_ = lines.Encode(sessionproto.Line[string]{Progress: (*api.Progress)(&e)}) // a failure cancels the call
		_ = http.NewResponseController(c.w).Flush()
	})); err != nil {
		end = sessionproto.Line[string]{Error: sessionproto.Error(err)}
	}
	_ = lines.Encode(end)
}

// findSigner gives the ID of the sandbox behind a front whose token signed a file's address, or nothing.
// It only reads files, so a stranger's guess starts no daemon.
func findSigner(tenants Tenants, r *http.Request) string {
	names, _ := tenants.Names() // the signature is then refused
	for _, name := range append([]string{""}, names...) {
		home := tenants.Home(name)
		keys, err := readTenantsKeys(home)
		if err != nil {
			continue
		}
		entries, _ := os.ReadDir(home.E2B().Sandboxes())
		for _, entry := range entries {
			id := strings.TrimSuffix(entry.Name(), ".json")
			if at, _ := siteOf(id, plainID); at.Tenant != keys.tag() {
				continue
			}
			if err := envd.CheckSignature(r, keys.accessToken(id)); err == nil || errors.Is(err, envd.ErrExpired) {
				return id
			}
		}
	}
	return ""
}
