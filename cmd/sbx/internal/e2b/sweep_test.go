package e2b

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestASweepFollowsWhatBecameOfEachWorkspace(t *testing.T) {
	asleep := api.Workspace{ID: "asleep", Name: "asleep", State: api.Paused, Held: true, ExpiredAt: new(time.Now().Add(-time.Hour))}
	timers := make(chan api.TimersRequest, 2)
	daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/timers") {
			var req api.TimersRequest
			_ = json.NewDecoder(r.Body).Decode(&req)
			timers <- req
		}
		result, known := object{
			"/v1/workspaces":               []api.Workspace{asleep, {ID: "renamed", Name: "new"}},
			"/v1/workspaces/asleep":        asleep,
			"/v1/workspaces/asleep/timers": asleep,
			"/v1/workspaces/renamed":       api.Workspace{ID: "a stranger", Name: "renamed"},
			"/v1/removed":                  []api.RemovedWorkspace{{Name: "removed"}},
		}[r.URL.Path]
		if !known {
			t.Errorf("%s was asked for", r.URL.Path)
		}
		_ = json.NewEncoder(w).Encode(object{"result": result})
	}))
	defer daemon.Close()
	c, err := client.New(client.Options{Host: daemon.URL})
	must(t, err)
	options := Options{Client: c, Dir: layout.E2B(t.TempDir()), Log: slog.New(slog.DiscardHandler)}
	s, err := Open(t.Context(), options)
	must(t, err)
	for _, id := range []string{"asleep", "renamed", "removed", "gone"} {
		must(t, s.sandboxes.put(id, record{ID: id, Name: id, Retention: new(int64(3 * 3600))}))
	}

	missing, err := s.sweep(t.Context(), nil)
	must(t, err)
	if req := <-timers; req.OnExpire != api.ExpireDiscard || (time.Duration(*req.TTLMS)*time.Millisecond).Round(time.Hour) != 2*time.Hour {
		t.Errorf("the retention became %d ms, and then %s", *req.TTLMS, req.OnExpire)
	}
	if _, kept := s.sandboxes.get("gone"); !kept {
		t.Error("one miss made it forget")
	}
	_, err = s.sweep(t.Context(), missing)
	must(t, err)

	must(t, os.WriteFile(s.sandboxes.path("damaged"), []byte("{"), 0o600))
	s, err = Open(t.Context(), options)
	must(t, err)
	for id, want := range map[string]string{"asleep": "asleep", "renamed": "new", "removed": "removed", "gone": "", "damaged": ""} {
		if r, _ := s.sandboxes.get(id); r.Name != want {
			t.Errorf("%s is known as %q, want %q", id, r.Name, want)
		}
	}
}
