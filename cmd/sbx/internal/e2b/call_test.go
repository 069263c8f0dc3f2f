package e2b

import (
	"fmt"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestPagesGiveEachItemOnceWhileOthersGo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := rapid.SliceOfDistinct(rapid.StringMatching("[a-z]{1,3}"), rapid.ID).Draw(t, "items")
		query := url.Values{"limit": {fmt.Sprint(rapid.IntRange(1, 5).Draw(t, "limit"))}, "order": {"asc"}}
		var seen []string
		for left, more := slices.Clone(all), true; more; more = query.Get("nextToken") != "" {
			w := httptest.NewRecorder()
			items, err := page(&call{Request: httptest.NewRequest("GET", "/?"+query.Encode(), nil), w: w}, slices.Clone(left), rapid.ID)
			if err != nil {
				t.Fatal(err)
			}
			if seen = append(seen, items...); rapid.Bool().Draw(t, "kill them") {
				left = slices.DeleteFunc(left, func(item string) bool { return slices.Contains(items, item) })
			}
			query.Set("nextToken", w.Header().Get("X-Next-Token"))
		}
		if !slices.Equal(seen, slices.Sorted(slices.Values(all))) {
			t.Fatalf("got %q", seen)
		}
	})
}

func TestWhereARequestGoes(t *testing.T) {
	id := strings.Repeat("a", 32)
	for _, c := range []struct{ address, id, port, want string }{
		{"http://8000-" + id + ".sbx.localhost:1/sandboxes", "", "", "{" + id + " 8000} true"},
		{"http://8000-" + id + ".sbx.localhost/files", "other", "49983", "{" + id + " 8000} true"},
		{"http://localhost/files", id, "", "{" + id + " 49983} true"},
		{"http://localhost/files?signature=v1_x", "", "", "{ 49983} true"},
		{"http://localhost/execute", id, "49999", "{" + id + " 49999} true"},
		{"http://localhost/sandboxes/x/pause", id, "49983", "false"},
		{"http://80-api.example.com/sandboxes", "", "", "false"},
	} {
		r := httptest.NewRequest("GET", c.address, nil)
		r.Header.Set(idHeader, c.id)
		r.Header.Set(portHeader, c.port)
		if got := fmt.Sprint(destinationOf(r)); !strings.HasSuffix(got, c.want) {
			t.Errorf("%v: got %s", c, got)
		}
	}
}
