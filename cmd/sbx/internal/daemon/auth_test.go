package daemon

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"testing"

	"sbx/workspace"
)

func TestEveryRouteOverTCPNeedsAToken(t *testing.T) {
	d := startDaemon(t, "")
	token, wildcard := d.withToken("ci"), regexp.MustCompile(`\{\w+\}`)
	// With any of these a token could outlast its removal, or reach the host.
	owners := []string{"openSSH", "getSSHIdentity", "listKeys", "addKeys", "removeKeys", "listTokens", "createToken", "removeToken", "holdUpload", "stopDaemon"}
	refused := 0
	for _, h := range (&daemon{workspaces: new(workspace.Manager)}).routes() {
		route := wildcard.ReplaceAllString(h.Pattern, "x")
		if h.ID == "getHealth" {
			d.overTCP("").want(route, "", 200, "")
			continue
		}
		for _, wrong := range []string{"", "Bearer sbx_wrong"} {
			if r := d.overTCP(wrong).want(route, "", 401, "unauthorized"); r.header.Get("WWW-Authenticate") != "Bearer" {
				t.Errorf("%s does not say how to log in", route)
			}
		}
		if slices.Contains(owners, h.ID) {
			token.want(route, "", 403, "forbidden")
			refused++
		}
	}
	if refused != len(owners) {
		t.Errorf("only %d of the owner's routes were found", refused)
	}
	token.want("GET /v1/workspaces", "", 200, "")
}

func TestATokenCannotNameTheHost(t *testing.T) {
	token, dir := startDaemon(t, "").withToken("ci"), t.TempDir()
	for _, body := range []string{
		fmt.Sprintf(`{"repo":%q}`, dir), fmt.Sprintf(`{"repo":"file://%s"}`, dir), fmt.Sprintf(`{"git":{"more":[{"repo":%q}]}}`, dir),
		fmt.Sprintf(`{"image":%q}`, dir), `{"trust":true}`, `{"egress":{"host_ports":[8080]}}`,
	} {
		// The bad name keeps a guest from starting if the guard is lost.
		token.want("POST /v1/workspaces", `{"name":"/",`+body[1:], 403, "forbidden")
	}
	token.want("POST /v1/templates", fmt.Sprintf(`{"name":"/","context":%q}`, dir), 403, "forbidden")
	token.want("PATCH /v1/workspaces/x/egress", `{"host_ports":[8080]}`, 403, "forbidden")
}

func TestRemovingATokenEndsItsStreams(t *testing.T) {
	d := startDaemon(t, "")
	token, other := d.withToken("ci"), d.withToken("other")
	lease := token.open("POST /v1/leases/job", "")
	defer lease.Body.Close()
	d.owner.want("DELETE /v1/tokens/ci", "", 200, "")
	if _, _ = io.Copy(io.Discard, lease.Body); lease.StatusCode != 200 {
		t.Errorf("the lease gave %s", lease.Status)
	}
	token.want("GET /v1/workspaces", "", 401, "unauthorized")
	other.want("GET /v1/workspaces", "", 200, "")
}
