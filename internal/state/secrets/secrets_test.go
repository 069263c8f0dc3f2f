package secrets

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantValue takes "" for a secret that has none.
func wantValue(t *testing.T, s Store, secret api.Secret, want string) {
	t.Helper()
	if got, err := s.Value(secret); got != want || problem.Is(err, problem.NotFound) != (want == "") {
		t.Fatalf("%+v is %q, %v; want %q", secret, got, err, want)
	}
}

// The processes in saved memory go on sending the placeholder that they were given.
func TestThePlaceholderNeverChanges(t *testing.T) {
	if got := Placeholder("abc"); got != "sbx_placeholder_ba7816bf8f01cfea414140de" {
		t.Error(got)
	}
}

func TestWhatIsRefusedIsNeitherStoredNorQuoted(t *testing.T) {
	s := Store(t.TempDir())
	for _, c := range [][2]string{
		{"", "v"}, {"1hunter2", "v"}, {"A=hunter2", "v"}, {"../hunter2", "v"}, {strings.Repeat("A", maxName+1), "v"},
		{"A", " \n"}, {"A", "hunter2\r\nHost: x"}, {"A", "hunter2\x00"}, {"A", "hunter2\xff"}, {"A", strings.Repeat("v", maxValue+1)},
	} {
		if _, err := s.Set(c[0], c[1]); !problem.Is(err, problem.Invalid) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.30q gave %v", c, err)
		}
	}
	if list, err := s.List(); list == nil || len(list) > 0 || err != nil {
		t.Errorf("the list is %v, %v", list, err)
	}
	_, err := s.Set(strings.Repeat("A", maxName), strings.Repeat("v", maxValue))
	must(t, err)
}

func TestHosts(t *testing.T) {
	for host, port := range map[string]int{"api.example.com": 443, "*.example.com": 443, "example.com:8443": 8443, "192.0.2.1": 443, "*.com": 0, "192.0.2.0/24": 0, "a b": 0} {
		rules, err := ParseHosts("A", []string{host})
		if port == 0 && !problem.Is(err, problem.Invalid) || port != 0 && (err != nil || int(rules[0].Port) != port) {
			t.Errorf("%s gave %v, %v", host, rules, err)
		}
	}
	if _, err := ParseHosts("A", nil); !problem.Is(err, problem.Invalid) {
		t.Errorf("no host gave %v", err)
	}
}

func TestTheLifeOfAStoredSecret(t *testing.T) {
	s, secret := Store(t.TempDir()), api.Secret{Name: "TOKEN"}
	wantValue(t, s, secret, "")
	for _, value := range []string{"first", "second"} {
		_, err := s.Set(secret.Name, "\ufeff "+value+"\r\n")
		must(t, err)
		wantValue(t, s, secret, value)
	}
	must(t, filepath.Walk(string(s), func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != string(s) && info.Mode()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))
	must(t, os.WriteFile(s.stored(secret.Name), []byte("damaged"), 0o600))
	wantValue(t, s, secret, "")
	if list, err := s.List(); len(list) != 1 || !list[0].SetAt.IsZero() {
		t.Errorf("a damaged secret is listed as %v, %v", list, err)
	}
	must(t, s.Remove(secret.Name))
	if err := s.Remove(secret.Name); !problem.Is(err, problem.NotFound) {
		t.Errorf("a second removal gave %v", err)
	}
}

func TestSweepSparesWhatIsPinnedOrInUse(t *testing.T) {
	s := Store(t.TempDir())
	ref, pin, err := s.Pin("value")
	must(t, err)
	secret := api.Secret{Name: "A", Ref: ref}
	nothing := func() (map[string]bool, error) { return nil, nil }
	must(t, s.Sweep(nothing))
	must(t, pin.Close())
	must(t, s.Sweep(func() (map[string]bool, error) { return map[string]bool{ref: true}, nil }))
	unknown := errors.New("a record cannot be read")
	if err := s.Sweep(func() (map[string]bool, error) { return nil, unknown }); !errors.Is(err, unknown) {
		t.Errorf("Sweep gave %v", err)
	}
	wantValue(t, s, secret, "value")
	must(t, s.Sweep(nothing))
	if left, err := os.ReadDir(s.unnamed("")); len(left) > 0 || err != nil {
		t.Errorf("%v, %v is left", left, err)
	}
}

func TestAReferenceIsNotAPath(t *testing.T) {
	s := Store(t.TempDir())
	_, err := s.Set("OTHER", "value")
	must(t, err)
	ref, err := filepath.Rel(s.unnamed(""), s.stored("OTHER"))
	must(t, err)
	wantValue(t, s, api.Secret{Name: "A", Ref: ref}, "")
}

func TestSupervisorsThatStartTogetherShareOneAuthority(t *testing.T) {
	s := Store(t.TempDir())
	var got [4]*tls.Certificate
	var errs [4]error
	var all sync.WaitGroup
	for i := range got {
		all.Go(func() { got[i], errs[i] = s.Authority(t.Context()) })
	}
	all.Wait()
	must(t, errors.Join(errs[:]...))
	for _, c := range got {
		if !c.Leaf.IsCA || !bytes.Equal(c.Leaf.Raw, got[0].Leaf.Raw) {
			t.Errorf("%s is not the authority %s", c.Leaf.Subject, got[0].Leaf.Subject)
		}
	}
}
