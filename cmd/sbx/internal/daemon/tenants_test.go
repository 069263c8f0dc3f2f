package daemon

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/cmd/sbx/internal/principal"
	"sbx/cmd/sbx/internal/tenant"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

// TestMain lets this program be the daemon of a tenant, as sbx is.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 1 && os.Args[1] == tenant.Role:
		os.Exit(tenant.Main(os.Args[2:]))
	case len(os.Args) > 1 && os.Args[1] == "daemon":
		if err := Run(context.Background(), layout.Home(os.Getenv("SBX_HOME")), layout.Cache(os.Getenv("SBX_CACHE"))); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

func (d *testDaemon) withScope(name string, scope api.Scope) apiClient {
	request, err := json.Marshal(api.TokenRequest{Name: name, Scope: scope})
	must(d.owner.t, err)
	var token api.Token
	d.owner.want("POST /v1/tokens", string(request), 200, "").into(d.owner.t, &token)
	return d.overTCP("Bearer " + token.Secret)
}

func (d *testDaemon) withTenant(name string) apiClient {
	d.owner.want("POST /v1/tenants", `{"name":"`+name+`"}`, 200, "")
	return d.withScope(name, api.Scope{Tenant: name})
}

// furnish gives a tenant something of each kind that needs no guest. Without their records, workspaces and snapshots are still listed.
func (d *testDaemon) furnish(owner, name string) (files []string) {
	store := tenant.Open(d.home, "")
	for _, dir := range []string{"workspaces", "snapshots", "volumes", "audit"} {
		must(d.owner.t, store.WriteFile(owner, filepath.Join(dir, name, "mark"), nil))
		files = append(files, filepath.Join(string(store.Home(owner)), dir, name, "mark"))
	}
	d.owner.with("Sbx-Tenant", owner).want("PUT /v1/secrets/"+name, `{"value":"hidden-value"}`, 200, "")
	return files
}

// try calls a route for a name, and gives the reply as far as it goes without waiting.
func (c apiClient) try(op openapi.Operation, name string) (status int, body string) {
	c.t.Helper()
	route, request := regexp.MustCompile(`\{\w+\}`).ReplaceAllString(op.Pattern, name), ""
	if op.Request != nil && op.Request.Kind() == reflect.Struct {
		if _, named := op.Request.FieldByName("Name"); named {
			request = `{"name":"/"}` // which keeps a guest from starting
		}
	}
	query := url.Values{}
	for _, p := range op.Parameters {
		if p.Required {
			query.Set(p.Name, "1")
		}
	}
	response := c.open(route+"?"+query.Encode(), request)
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if body += lines.Text(); strings.Contains(lines.Text(), `"type":"synced"`) || op.ID == "holdLease" {
			break
		}
	}
	return response.StatusCode, body
}

func TestEveryRouteSaysWhoMayCallIt(t *testing.T) {
	// A POST whose body is only a question.
	asks := []string{"listStored"}
	for _, op := range Operations() {
		method, path, _ := strings.Cut(op.Pattern, " ")
		switch {
		case op.Access == 0:
			t.Errorf("%s declares nothing: give it ownerOnly, forTenants, onWorkspace or filters", op.ID)
		case op.Access&principal.OnWorkspace != 0 && !strings.HasPrefix(path, "/v1/workspaces/{name}"):
			t.Errorf("%s is onWorkspace, and its path names none", op.ID)
		case op.Access&principal.Reads != 0 && (method != "GET" && !slices.Contains(asks, op.ID) || op.Upgrades):
			t.Errorf("%s is open to read-only tokens, and is no GET", op.ID)
		}
	}
}

func TestNoRouteShowsOrReachesWhatIsAnothers(t *testing.T) {
	d := startDaemon(t, "")
	mine := d.withTenant("mine")
	d.withTenant("neighbour")
	theirs := slices.Concat(d.furnish("", "theirs"), d.furnish("neighbour", "theirs"), d.furnish("", "unnamed"), d.furnish("neighbour", "unnamed"))
	d.furnish("mine", "own")
	for _, route := range []string{"GET /v1/workspaces", "GET /v1/snapshots", "GET /v1/secrets", "GET /v1/events"} {
		if _, body := mine.try(openapi.Operation{Pattern: route}, ""); !strings.Contains(body, `"own"`) {
			t.Errorf("%s does not show the tenant its own: %s", route, body)
		}
	}
	for name, c := range map[string]struct {
		apiClient
		who principal.Principal
	}{
		"a tenant":         {mine, principal.Principal{Token: "t", Scope: api.Scope{Tenant: "mine"}}},
		"one workspace":    {d.withScope("one", api.Scope{Workspace: "other"}), principal.Principal{Token: "t", Scope: api.Scope{Workspace: "other"}}},
		"a tenant's label": {d.withScope("label", api.Scope{Tenant: "neighbour", Label: "k=v"}), principal.Principal{Token: "t", Scope: api.Scope{Tenant: "neighbour", Label: "k=v"}}},
	} {
		for _, op := range Operations() {
			if op.Public || op.ID == "getOpenAPI" {
				continue
			}
			switch status, body := c.try(op, "theirs"); {
			case op.Access.Check(c.who) != nil && status != 403:
				t.Errorf("%s: %s gave %d %.200s; want a refusal", name, op.ID, status, body)
			case strings.Contains(body, "unnamed") || strings.Contains(body, "hidden-value") || strings.Contains(body, string(d.home)) || strings.Contains(body, "sbx_disk_free"):
				t.Errorf("%s: %s shows too much: %.400s", name, op.ID, body)
			case c.who.Held() && op.Access&principal.OnWorkspace != 0 && status != 404 && status != 403:
				t.Errorf("%s: %s gave %d %.200s; want no such workspace", name, op.ID, status, body)
			}
		}
	}
	for _, file := range theirs {
		if _, err := os.Stat(file); err != nil {
			t.Errorf("a call has reached %s: %v", file, err)
		}
	}
}

func TestAReadOnlyTokenHasOnlyTheRoutesThatRead(t *testing.T) {
	d := startDaemon(t, "")
	reader := d.withScope("board", api.Scope{ReadOnly: true})
	var allowed []string
	for _, op := range Operations() {
		if status, _ := reader.try(op, "x"); status != 403 {
			allowed = append(allowed, op.ID)
		}
	}
	// Each of these is a GET, and would wake a workspace or give its files away.
	for _, id := range []string{"readFile", "listFiles", "listProcesses", "listServices", "getServiceLogs", "exportSnapshot", "getSSHIdentity", "createWorkspace", "holdLease"} {
		if slices.Contains(allowed, id) {
			t.Errorf("a read-only token may call %s", id)
		}
	}
	for _, id := range []string{"listWorkspaces", "watchEvents", "getAudit", "getMetrics", "getLogs"} {
		if !slices.Contains(allowed, id) {
			t.Errorf("a read-only token may not call %s", id)
		}
	}
}

func TestNobodyOverTCPChoosesWhoTheyAre(t *testing.T) {
	d := startDaemon(t, "")
	mine, plain := d.withTenant("mine"), d.withToken("plain")
	d.withTenant("neighbour")
	d.furnish("neighbour", "theirs")
	mine.with("Sbx-Tenant", "mine").want("GET /v1/secrets", "", 200, "")
	for _, c := range []apiClient{mine, plain} {
		c.with("Sbx-Tenant", "neighbour").want("GET /v1/secrets", "", 403, "forbidden")
		claim := c.with("X", "")
		principal.Principal{Scope: api.Scope{Tenant: "neighbour"}}.Attach(claim.header)
		claim.header["Authorization"] = c.header["Authorization"]
		if r := claim.want("GET /v1/secrets", "", 200, ""); strings.TrimSpace(string(r.body)) != "[]" {
			t.Errorf("a claimed principal gave %s", r.body)
		}
	}
	d.owner.with("Sbx-Tenant", "absent").want("GET /v1/secrets", "", 404, "not_found")
	d.owner.with("Sbx-Tenant", "../mine").want("GET /v1/secrets", "", 400, "invalid")
}

func TestRemovingATenant(t *testing.T) {
	d := startDaemon(t, "")
	web := d.withTenant("web")
	d.owner.want("POST /v1/tenants", `{"name":"web"}`, 409, "exists")
	d.owner.want("POST /v1/tokens", `{"name":"t","tenant":"absent"}`, 404, "not_found")
	d.owner.want("PUT /v1/tenants/absent", `{}`, 404, "not_found")
	files := d.furnish("web", "work")
	if r := d.owner.want("DELETE /v1/tenants/web", "", 409, "conflict"); !strings.Contains(string(r.body), "1 workspace, 1 snapshot, 1 volume") {
		t.Errorf("the refusal is %s", r.body)
	}
	_, err := os.Stat(files[0])
	must(t, err)
	web.want("GET /v1/secrets", "", 200, "")

	d.owner.want("DELETE /v1/tenants/web?force=true", "", 200, "")
	if left, _ := filepath.Glob(filepath.Join(d.home.Tenants(), "*", "state")); len(left) > 0 {
		t.Errorf("%q is left", left)
	}
	d.owner.want("POST /v1/tenants", `{"name":"web"}`, 200, "")
	web.want("GET /v1/secrets", "", 401, "unauthorized")
	namesake := d.withScope("again", api.Scope{Tenant: "web"})
	if r := namesake.want("GET /v1/secrets", "", 200, ""); strings.Contains(string(r.body), "work") {
		t.Errorf("a namesake has %s", r.body)
	}
	d.owner.want("DELETE /v1/tenants/web", "", 200, "")
	namesake.want("GET /v1/secrets", "", 401, "unauthorized")
}

func TestATenantWithDamagedRecordsCanBeMendedAndRemoved(t *testing.T) {
	d := startDaemon(t, "")
	web := d.withTenant("web")
	for _, path := range []string{d.home.Tenant("web").Record(), d.home.Tenant("web").Master().Quota()} {
		must(t, os.WriteFile(path, []byte("{"), 0o600))
	}
	for _, route := range []string{"GET /v1/tenants", "GET /v1/tenants/web"} {
		if r := d.owner.want(route, "", 200, ""); !strings.Contains(string(r.body), "damaged") {
			t.Errorf("%s gave %s", route, r.body)
		}
	}
	d.owner.want("PUT /v1/tenants/web", `{"max":{"workspaces":3}}`, 200, "")
	var status api.QuotaStatus
	if web.want("GET /v1/quota", "", 200, "").into(t, &status); status.Quota.Max.Workspaces != 3 {
		t.Errorf("the quota is %+v", status.Quota)
	}
	d.owner.want("DELETE /v1/tenants/web", "", 200, "")
}

func TestAnOlderSbxRefusesTokensOnlyWhileOneHasAScope(t *testing.T) {
	d := startDaemon(t, "")
	expect := func(format int) {
		t.Helper()
		var record struct{ Format int }
		text, err := os.ReadFile(d.home.Tokens())
		if must(t, err); json.Unmarshal(text, &record) != nil || record.Format != format {
			t.Errorf("want format %d in %s", format, text)
		}
	}
	d.withToken("plain")
	expect(1)
	d.withScope("narrow", api.Scope{ReadOnly: true})
	expect(2)
	d.owner.want("DELETE /v1/tokens/narrow", "", 200, "")
	expect(1)
	for _, scope := range []string{`"label":"novalue"`, `"label":"=v"`, `"workspace":"Not A Name"`} {
		d.owner.want("POST /v1/tokens", `{"name":"t",`+scope+`}`, 400, "invalid")
	}
}

func TestAReplyIsNotReplayedToANarrowerNamesake(t *testing.T) {
	keys := map[string]bool{}
	for _, scope := range []api.Scope{{}, {Workspace: "a"}, {Workspace: "b"}, {Label: "a=b"}, {Workspace: "a", Label: "a=b"}} {
		keys[callerKey(principal.Principal{Token: "ci", Scope: scope})] = true
	}
	if len(keys) != 5 || !keys["ci"] {
		t.Errorf("the keys are %v; want five, and a released token's as it was", keys)
	}
}

func TestWhatLeavesAScopeIsRemovedInItsEvents(t *testing.T) {
	filter := eventFilter(principal.Principal{Token: "t", Scope: api.Scope{Label: "team=a"}})
	of := func(name, team string) api.Event {
		return api.Event{Type: api.EventWorkspace, Name: name, Workspace: &api.Workspace{Name: name, Labels: map[string]string{"team": team}}}
	}
	var got []string
	for _, e := range filter([]api.Event{
		of("in", "a"), of("out", "b"), {Type: api.EventSynced}, {Type: api.EventWorkload, Name: "out"}, {Type: api.EventWorkload, Name: "in"},
		{Type: api.EventSnapshot, Name: "s", Snapshot: &api.Snapshot{}}, {Type: api.EventSnapshotRemoved, Name: "in"}, {Type: "future", Name: "in"},
		{Type: api.EventWorkspaceRemoved, Name: "out"}, of("in", "b"), of("in", "b"),
	}) {
		got = append(got, string(e.Type)+" "+e.Name)
	}
	if want := []string{"workspace in", "synced ", "workload in", "workspace_removed in"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
