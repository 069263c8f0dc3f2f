package sshgw

import (
	"crypto/ed25519"
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

func TestALoginFindsItsTenant(t *testing.T) {
	raw := make(ed25519.PublicKey, ed25519.PublicKeySize)
	key, err := ssh.NewPublicKey(raw)
	must(t, err)
	var sources []source
	for _, grant := range [][]string{{"", "ops", "all"}, {"acme", "web", "api", "all"}, {"bolt", "api"}} {
		home := layout.Home(t.TempDir())
		sources = append(sources, source{grant[0], NewGrants(home)})
		// As a tenant's daemon writes them, after the listener has looked.
		_, err := sources[len(sources)-1].grants.List()
		must(t, err)
		_, err = NewGrants(home).Add(api.KeyRequest{PublicKeys: authorized(t, raw), Workspaces: grant[1:]})
		must(t, err)
	}
	leads := func(user string) string {
		switch to, err := choose(sources, Login{user, key}); {
		case errors.Is(err, ErrDenied):
			return "denied"
		case err != nil:
			return err.Error()
		default:
			return to.tenant + "/" + to.workspace
		}
	}
	for user, want := range map[string]string{
		"ops": "/ops", "all": "/all", "web": "acme/web", "acme.all": "acme/all", "bolt.api": "bolt/api", "api": "by 2 tenants",
		"bolt.web": "denied", "acme.ops": "denied", ".ops": "denied", "none.web": "denied", "db": "denied",
	} {
		if got := leads(user); !strings.HasSuffix(got, want) || want[0] == '/' && got != want {
			t.Errorf("%s leads to %q, want %q", user, got, want)
		}
	}
	must(t, os.RemoveAll(string(sources[1].grants.home)))
	if web, api := leads("web"), leads("api"); web != "denied" || api != "bolt/api" {
		t.Errorf("without acme, they lead to %q and %q", web, api)
	}
}
