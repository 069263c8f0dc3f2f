package auth

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHome(t *testing.T) layout.Home {
	t.Helper()
	home := layout.Home(t.TempDir())
	must(t, os.MkdirAll(filepath.Dir(home.Tokens()), 0o700))
	return home
}

func withToken(t *testing.T, lifetime time.Duration) (*Store, string) {
	t.Helper()
	s := NewStore(newHome(t))
	token, err := s.Create(api.TokenRequest{Name: "ci", LifetimeMS: lifetime.Milliseconds()})
	must(t, err)
	return s, token.Secret
}

func wantRefused(t *testing.T, s *Store, secret string) {
	t.Helper()
	if name, _, err := s.Check(secret); !problem.Is(err, problem.Unauthorized) {
		t.Errorf("%q gave %q, %v", secret, name, err)
	}
}

func TestOnlyTheSecretOpensAndItIsNotKept(t *testing.T) {
	s, secret := withToken(t, 0)
	if name, _, err := NewStoreOf(s.path, s.kind).Check(secret); name != "ci" || err != nil {
		t.Errorf("the next daemon gave %q, %v", name, err)
	}
	for _, wrong := range []string{"", "ci", secret[:len(secret)-1], secret + "A"} {
		wantRefused(t, s, wrong)
	}
	if text, err := os.ReadFile(s.path); err != nil || bytes.Contains(text, []byte(secret)) {
		t.Errorf("the file has %s, %v", text, err)
	}
	if list, err := s.List(); len(list) != 1 || list[0].Secret != "" {
		t.Errorf("the list is %v, %v", list, err)
	}
}

func TestRemovalEndsWhatTheTokenDoes(t *testing.T) {
	s, secret := withToken(t, 0)
	_, valid, err := s.Check(secret)
	must(t, err)
	if must(t, s.Remove("ci")); valid.Err() == nil {
		t.Error("its requests go on")
	}
	if err := s.Remove("ci"); !problem.Is(err, problem.NotFound) {
		t.Errorf("a second removal gave %v", err)
	}
	successor, err := s.Create(api.TokenRequest{Name: "ci"})
	must(t, err)
	wantRefused(t, s, secret)
	if _, valid, err := s.Check(successor.Secret); err != nil || valid.Err() != nil {
		t.Errorf("a new token with the same name is not valid: %v", err)
	}
}

func TestExpiryEndsWhatTheTokenDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, secret := withToken(t, time.Hour)
		time.Sleep(time.Hour - time.Second)
		_, valid, err := s.Check(secret)
		if err != nil || valid.Err() != nil {
			t.Fatalf("it ended early: %v", err)
		}
		if time.Sleep(2 * time.Second); valid.Err() == nil {
			t.Error("its requests go on")
		}
		wantRefused(t, s, secret)
	})
}

func TestRefusedTokens(t *testing.T) {
	s, _ := withToken(t, 0)
	for req, want := range map[api.TokenRequest]problem.Code{
		{Name: "ci"}: problem.Exists, {Name: ""}: problem.Invalid, {Name: "a/b"}: problem.Invalid,
		{Name: "a", LifetimeMS: -1}: problem.Invalid, {Name: "a", LifetimeMS: units.MaxDuration.Milliseconds() + 1}: problem.Invalid,
	} {
		if _, err := s.Create(req); !problem.Is(err, want) {
			t.Errorf("%+v gave %v; want %s", req, err, want)
		}
	}
	full := make([]stored, maxTokens)
	for i := range full {
		full[i].Name = strconv.Itoa(i)
	}
	must(t, durable.WriteRecord(s.path, format, full))
	if _, err := s.Create(api.TokenRequest{Name: "more"}); !problem.Is(err, problem.Conflict) {
		t.Errorf("a token too many gave %v", err)
	}
}

func TestADamagedFileOpensNothingAndIsNotOverwritten(t *testing.T) {
	s, secret := withToken(t, 0)
	must(t, os.WriteFile(s.path, []byte("{"), 0o600))
	wantRefused(t, s, secret)
	if _, err := s.Create(api.TokenRequest{Name: "other"}); err == nil {
		t.Error("a create replaced it")
	}
}

func TestTheCertificateIsKeptWhileItNamesTheHost(t *testing.T) {
	home := newHome(t)
	first, err := OwnCertificate(home, "0.0.0.0")
	must(t, err)
	for _, c := range []struct {
		host string
		kept bool
	}{{"localhost", true}, {"", true}, {"box.example", false}} {
		pair, err := OwnCertificate(home, c.host)
		if must(t, err); pair.Leaf.Equal(first.Leaf) != c.kept || !c.kept && pair.Leaf.VerifyHostname(c.host) != nil {
			t.Errorf("%q got a certificate for %v", c.host, pair.Leaf.DNSNames)
		}
	}
	if info, err := os.Stat(home.APIKey()); err != nil || info.Mode() != 0o600 {
		t.Errorf("the key is %v, %v", info, err)
	}
}
