package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
	"sbx/e2e/internal/visitors"
)

func visited(t *testing.T, env ...string) visitors.Server {
	api, ssh := "127.0.0.1:"+freePort(t), "127.0.0.1:"+freePort(t)
	h := rig.New(t, append(env, "SBX_API_LISTEN="+api, "SBX_SSH_LISTEN="+ssh)...)
	return visitors.Open(visitors.Server{Operator: h, API: []string{"http://" + api}, SSH: []string{ssh}, Domain: "localhost"})
}

func TestTenantsPreviewsAndSSHKeys(t *testing.T) {
	t.Parallel()
	s := visited(t)
	s.Namesakes("", "acme", "bolt")
	s.Previews()
	s.OverSSH()
}

func TestTenantsOfTheE2BAPI(t *testing.T) {
	t.Parallel()
	python := rig.Python(t, "python")
	if !outside.Alone(t, "e2b-base") {
		return
	}
	s := visited(t, "SBX_MEMORY=768M")
	own := rig.JSON[map[string]string](s.Operator, "e2b", "env")
	s.API = []string{own["E2B_API_URL"]}
	h := s.WithE2B().With("OPERATORS_KEY=" + own["E2B_API_KEY"])
	visitors.RunE2B(h, python, rig.Effort([]string{"Apart.test_sandboxes", "Apart.test_keys", "OneHost"}, []string{"Apart", "OneHost", "Stored"})...)
	if rig.Effort(false, true) {
		visitors.RunE2B(h, rig.OldPython(t), "Apart.test_sandboxes")
	}
	rig.Equal(t, "the operator's workspaces", s.Operator.States(), "")
	h.Refused(2, "one address for all", "e2b", "stop")
}

// Such a daemon passes over the header that names the tenant.
func TestATenantsKeyIsNotSentToADaemonThatKnowsNoTenants(t *testing.T) {
	t.Parallel()
	listener, port := outside.Loopback(t)
	outside.Serve(t, listener, nil, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/v1/tenants/") {
			t.Errorf("it was sent %s %s", r.Method, r.URL.Path)
		}
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprint(w, `{"error": {"code": "not_found", "message": "the daemon has no route", "hint": "upgrade it"}}`)
	})
	h := rig.New(t, "SBX_HOST=http://127.0.0.1:"+port)
	h.Refused(1, "no route", "key", "add", "ssh-ed25519 AAAA", "--tenant", "acme")
	h.With("SBX_TENANT=acme").Refused(1, "no route", "e2b", "env")
}

// BenchmarkE2BForATenant has the operator's own sandboxes, which pass no front, as its baseline.
func BenchmarkE2BForATenant(b *testing.B) {
	if !outside.Alone(b, "e2b-base") {
		return
	}
	const size = 100_000_000
	s := visitors.Open(visitors.Server{Operator: rig.New(b)})
	var creates, downloads [2]rig.Samples
	envs := [2]map[string]string{rig.JSON[map[string]string](s.In("acme"), "e2b", "env"), rig.JSON[map[string]string](s.Operator, "e2b", "env")}
	data := noise(size)
	for round := range rig.Rounds(20) {
		for i, env := range envs {
			var box struct{ SandboxID, EnvdAccessToken string }
			call := func(method, path, body string, to io.Writer) {
				req, err := http.NewRequest(method, env["E2B_API_URL"]+path, strings.NewReader(body))
				rig.Must(b, err)
				req.Header = http.Header{
					"X-Api-Key": {env["E2B_API_KEY"]}, "E2b-Sandbox-Id": {box.SandboxID}, "X-Access-Token": {box.EnvdAccessToken},
					"Content-Type": {"application/octet-stream"}, "Accept-Encoding": {"identity"},
				}
				reply, err := http.DefaultClient.Do(req)
				rig.Must(b, err)
				defer reply.Body.Close()
				_, err = io.Copy(to, reply.Body)
				rig.Must(b, err)
				rig.Equal(b, "the class of the status for "+path, reply.StatusCode/100, 2)
			}
			var made bytes.Buffer
			creates[i].Time(func() { call("POST", "/sandboxes", "{}", &made) })
			rig.Must(b, json.Unmarshal(made.Bytes(), &box))
			if round < 5 {
				call("POST", "/files?path=data", data, io.Discard)
				downloads[i].Time(func() { call("GET", "/files?path=data", "", io.Discard) })
			}
			call("DELETE", "/sandboxes/"+box.SandboxID, "", io.Discard)
		}
	}
	s.Operator.Report("create", creates[0], creates[1])
	s.Operator.Rate("download", size, downloads[0], downloads[1])
}
