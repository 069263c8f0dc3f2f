package e2b

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

func TestMergedPagesGiveEachItemOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := rapid.SliceOfDistinct(rapid.StringMatching(`[a-c]{1,4}`), rapid.ID).Draw(t, "items")
		nodes := make([][]string, rapid.IntRange(1, 4).Draw(t, "nodes"))
		for _, item := range items {
			at := rapid.IntRange(0, len(nodes)-1).Draw(t, "node")
			nodes[at] = append(nodes[at], item)
		}
		limit, order := rapid.IntRange(1, 5).Draw(t, "limit"), rapid.SampledFrom([]string{"asc", "desc"}).Draw(t, "order")
		var got []string
		for next, more := "", true; more; more = next != "" {
			var replies []*reply
			for _, has := range nodes {
				r := &reply{header: http.Header{}}
				ctx := context.WithValue(t.Context(), mandateKey{}, mandate{Site: site{Node: "a"}})
				c := &call{Request: httptest.NewRequestWithContext(ctx, "GET", fmt.Sprintf("/?limit=%d&order=%s&nextToken=%s", limit, order, next), nil), w: r}
				if err := replyPage(c, slices.Clone(has), rapid.ID, rapid.ID); err != nil {
					t.Fatal(err)
				}
				replies = append(replies, r)
			}
			var texts []json.RawMessage
			var err error
			if texts, next, err = merge(replies, limit, order == "asc"); err != nil || len(texts) > limit || next != "" && len(texts) < limit {
				t.Fatalf("a page of %d, and %v", len(texts), err)
			}
			for _, text := range texts {
				got = append(got, strings.Trim(string(text), `"`))
			}
		}
		if slices.Sort(items); order == "desc" {
			slices.Reverse(items)
		}
		if !slices.Equal(got, items) {
			t.Fatalf("got %q, want %q", got, items)
		}
	})
}

func TestARouterHasARuleForEveryCall(t *testing.T) {
	rules := new(Front).routeToNodes()
	for pattern := range new(Server).routes() {
		method, path, hasMethod := strings.Cut(pattern, " ")
		if !hasMethod {
			continue
		}
		if _, rule := rules.Handler(httptest.NewRequest(method, strings.NewReplacer("{", "", "}", "").Replace(path), nil)); rule == "/" {
			t.Errorf("%s has none", pattern)
		}
	}
}

// folders has a tenant for each directory in it.
type folders string

func (f folders) Home(name string) layout.Home { return layout.Home(filepath.Join(string(f), name)) }

func (f folders) Names() (names []string, _ error) {
	entries, err := os.ReadDir(string(f))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func TestAKeyReachesOnlyTheTenantThatMadeIt(t *testing.T) {
	tenants := folders(t.TempDir())
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var m mandate
		_ = json.Unmarshal([]byte(r.Header.Get(mandateHeader)), &m)
		fmt.Fprint(w, m.Key, m.Task)
	}))
	defer backend.Close()
	dialed := make(chan string, 8)
	f := NewFront(FrontOptions{Tenants: tenants, Log: slog.New(slog.DiscardHandler), Dial: func(_ context.Context, _, tenant string) (net.Conn, error) {
		dialed <- tenant
		return net.Dial("tcp", backend.Listener.Addr().String())
	}})
	defer f.Close()
	keyOf := func(tenant string) string {
		keys, err := OpenKeys(tenants.Home(tenant).E2B())
		must(t, err)
		key, err := keys.Ensure(api.TokenRequest{Name: "of-" + tenant})
		must(t, err)
		return keys.ForFront(key)
	}
	ask := func(key string) string {
		r, w := httptest.NewRequest("GET", "/v2/sandboxes", nil), httptest.NewRecorder()
		r.Header.Set(keyHeader, key)
		r.Header.Set(mandateHeader, `{"key": "claimed", "task": "key"}`)
		f.Handler(nil).ServeHTTP(w, r)
		return fmt.Sprint(w.Code, " ", w.Body)
	}
	acme, bolt := keyOf("acme"), keyOf("bolt")
	refusal := ask("e2b_00")
	if got := ask(acme[:plainKey] + bolt[plainKey:]); got != refusal || !strings.HasPrefix(got, "401") || len(dialed) > 0 {
		t.Fatalf("a key with another's tag got %q, and a stranger %q", got, refusal)
	}
	if got := ask(acme); got != "200 of-acme" || <-dialed != "acme" {
		t.Fatalf("got %q", got)
	}
	must(t, os.RemoveAll(string(tenants.Home("acme"))))
	if next := keyOf("acme"); ask(acme) != refusal || ask(next) != "200 of-acme" {
		t.Error("a tenant's namesake has its keys, or lacks its own")
	}
}
