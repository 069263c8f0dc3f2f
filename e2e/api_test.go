package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
	"sbx/internal/sys/streams"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// An apiHost calls a daemon over TCP, as a program in any language would.
type apiHost struct {
	*rig.Host
	url, token string
	web        *http.Client
}

func withAPI(h *rig.Host) apiHost {
	token := h.Sbx("token", "create", "test")
	d := rig.JSON[api.Daemon](h, "daemon", "status")
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool()}, DisableKeepAlives: true}
	if d.APICertificate != "" {
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(readText(h.T, d.APICertificate)))
	}
	return apiHost{h, d.API, token, &http.Client{Transport: transport}}
}

// expect makes a request, given as "METHOD /path", and checks its status and a part of its body.
func (h apiHost) expect(status int, part, request, body string, header ...string) string {
	h.T.Helper()
	method, path, _ := strings.Cut(request, " ")
	out, err := http.NewRequest(method, h.url+"/v1"+path, strings.NewReader(body))
	rig.Must(h.T, err)
	out.Header.Set("Authorization", "Bearer "+h.token)
	for pair := range slices.Chunk(header, 2) {
		out.Header.Set(pair[0], pair[1])
	}
	reply, err := h.web.Do(out)
	rig.Must(h.T, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != status || !strings.Contains(string(text), part) {
		h.T.Fatalf("%s: want %d with %q, got %s %.2000q: %v", request, status, part, reply.Status, text, err)
	}
	return string(text)
}

func TestAPI(t *testing.T) {
	t.Parallel()
	parent := withAPI(rig.New(t, "SBX_API_LISTEN=0"))
	parent.expect(200, `"state":"running"`, "POST /workspaces", `{"name":"a"}`)
	remote, err := client.New(client.Options{Host: parent.url, Token: parent.token})
	rig.Must(t, err)
	run := func(name string, test func(t *testing.T, h apiHost)) {
		t.Run(name, func(t *testing.T) {
			h := parent
			h.Host = h.In(t)
			test(t, h)
		})
	}

	run("commands", func(t *testing.T, h apiHost) {
		const route = "POST /workspaces/a/commands"
		h.expect(200, `{"code":3,"stdout":"in","stderr":"e\n","truncated":false}`, route, `{"argv":["sh","-c","cat; echo e >&2; exit 3"],"stdin":"in"}`)
		h.expect(200, `"truncated":true`, route, `{"argv":["seq","300000"]}`)
		h.expect(200, `{"output":{"stream":"stdout","data":"aGkK"}}`+"\n"+`{"result":{"code":0`, route, `{"argv":["echo","hi"]}`, "Accept", "application/x-ndjson")
		h.expect(200, `"code":124,"timed_out":true`, route, `{"argv":["sleep","100"],"timeout_ms":200}`)
		h.expect(404, `"code":"not_found"`, route, `{"argv":["true"],"workdir":"/none"}`)
	})
	run("files", func(t *testing.T, h apiHost) {
		data := noise(3 << 20)
		h.expect(200, "{}", "PUT /workspaces/a/file?path=new/a%20b&mode=750", data)
		rig.Equal(t, "it came back whole", h.expect(200, "", "GET /workspaces/a/file?path=./new/a%20b&offset=5", "") == data[5:], true)
		h.Sh("a", "ln -s 'a b' new/link")
		rig.Must(t, remote.WriteFile(t.Context(), "a", "new/link", strings.NewReader("short"), client.FileOptions{}))
		h.expect(200, `[{"name":"a b","type":"file","size_bytes":5,"mode":"0750"`, "GET /workspaces/a/files?path=new", "")
		h.expect(404, `"not_found"`, "GET /workspaces/a/files?path=missing", "")
		h.expect(200, `[{"name":"link","type":"link"`, "GET /workspaces/a/files?path=new&offset=1&limit=1", "")

		broken := io.MultiReader(strings.NewReader(data), iotest.ErrReader(syscall.EIO))
		if err := remote.WriteFile(t.Context(), "a", "new/link", broken, client.FileOptions{}); !errors.Is(err, syscall.EIO) {
			t.Fatalf("a write that broke off gave %v", err)
		}
		h.Eventually("nothing is left of it", func() bool { return h.Sh("a", "cat new/link; ls -A new") == "shorta b\nlink" })
		h.expect(404, "does not exist", "GET /workspaces/a/file?path=none", "")
		h.expect(409, "is a directory", "GET /workspaces/a/file?path=new", "")
		h.expect(409, "permission denied", "PUT /workspaces/a/file?path=/etc/new", data)
		h.expect(200, "root:", "GET /workspaces/a/file?path=/etc/shadow&user=root", "")
	})
	run("background commands outlive sessions, pauses and forks", func(t *testing.T, h apiHost) {
		h.expect(200, `"id":1,`, "POST /workspaces/a/processes", `{"argv":["sh","-c","echo begun; read line; echo $line >&2; exit 4"],"open_stdin":true}`)
		h.expect(200, `"id":2,`, "POST /workspaces/a/processes", `{"argv":["sh","-c","seq 400000; touch said; exec sleep 1000"]}`)
		h.expect(200, `"id":3,`, "POST /workspaces/a/processes", `{"argv":["sleep","1000"],"timeout_ms":1}`)
		h.expect(200, `"code":124`, "GET /workspaces/a/processes/3/output", "")
		left, leave := context.WithCancel(t.Context())
		p, err := remote.Attach(left, "a", 1)
		rig.Must(t, err)
		leave()
		_, err = p.Wait(client.Streams{})
		rig.Equal(t, "leaving", err, context.Canceled)
		h.Sh("a", "until [ -e said ]; do sleep 0.1; done")
		h.Sbx("pause", "a")
		for _, name := range []string{h.Sbx("fork", "a", "b"), "a"} {
			var stdout, stderr strings.Builder
			p, err := remote.Attach(t.Context(), name, 1)
			rig.Must(t, err)
			exit, err := p.Wait(client.Streams{Stdin: strings.NewReader(name + "\n"), Stdout: &stdout, Stderr: &stderr})
			rig.Equal(t, "the end", fmt.Sprint(stdout.String(), stderr.String(), exit.Code, err), "begun\n"+name+"\n4 <nil>")
		}
		rig.Must(t, remote.SignalProcess(t.Context(), "a", 2, "KILL"))
		h.expect(200, `{"result":{"code":137`, "GET /workspaces/a/processes/2/output", "", "Accept", "application/x-ndjson")
		list, err := remote.Processes(t.Context(), "b")
		if err != nil || len(list) != 3 || list[0].Exit.Code != 4 || list[1].Exit != nil || list[1].DroppedBytes < 1<<20 || !list[2].Exit.TimedOut {
			t.Fatalf("the fork has %+v: %v", list, err)
		}
		h.expect(404, "no background command 9", "POST /workspaces/a/processes/9/signal", "")
		h.expect(400, "no signal is named", "POST /workspaces/b/processes/2/signal", `{"signal":"NO"}`)
		h.expect(200, "{}", "DELETE /workspaces/b", "")
	})
	run("a port", func(t *testing.T, h apiHost) {
		h.Sh("a", `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 7007, Listen => 5); exit if fork; $c = $s->accept; print $c reverse <$c>' `)
		conn, err := remote.Dial(t.Context(), "a", 7007)
		rig.Must(t, err)
		defer conn.Close()
		fmt.Fprint(conn, "1\n2\n")
		rig.Must(t, conn.(streams.Stream).CloseWrite())
		answer, err := io.ReadAll(conn)
		rig.Equal(t, "the answer to a half-close", fmt.Sprint(string(answer), err), "2\n1\n<nil>")
	})
	run("conventions", func(t *testing.T, h apiHost) {
		first := h.expect(200, `"name":"a-1"`, "POST /workspaces/a/forks", "{}", "Idempotency-Key", "k")
		rig.Equal(t, "a repeat", h.expect(200, "", "POST /workspaces/a/forks", " { } ", "Idempotency-Key", "k"), first)
		h.expect(409, "another request", "POST /workspaces/a/forks", `{"count":2}`, "Idempotency-Key", "k")
		rig.Equal(t, "states", h.States(), "a=running a-1=running")
		h.expect(200, `[{"name":"a-1"`, "GET /workspaces?offset=1", "")
		h.expect(409, `"code":"exists"`, "POST /workspaces", `{"name":"a"}`)
		h.expect(400, "unknown field", "POST /workspaces", `{"title":"b"}`)
		h.expect(400, "longer than 8", "POST /workspaces", `{"name":"`+strings.Repeat("x", 8<<20)+`"}`)
		h.expect(400, "no parameter", "DELETE /workspaces/a?froce=true", "")
		h.expect(405, "no route", "PUT /workspaces", "")
		metrics := h.expect(200, `sbx_workspaces{state="running"} 2`, "GET /metrics", "")
		expectIn(h.Host, metrics, `sbx_requests_total{route="forkWorkspace",status="409"} 1`)
		rig.Equal(t, "the document is the one in docs", h.expect(200, "", "GET /openapi.json", "") == readText(t, "../docs/openapi.json"), true)
	})
	run("tokens", func(t *testing.T, h apiHost) {
		for _, body := range []string{`{"repo":"/etc"}`, `{"git":{"more":[{"repo":" file:///etc"}]}}`, `{"image":"/etc"}`, `{"trust":true}`, `{"egress":{"host_ports":[22]}}`} {
			h.expect(403, `"code":"forbidden"`, "POST /workspaces", body)
		}
		h.expect(403, "forbidden", "POST /tokens", `{"name":"more"}`)
		h.expect(403, "forbidden", "GET /gateway/identity", "")
		if files := filesHolding(h.Host, filepath.Join(h.Home, "api"), h.token); len(files) > 0 {
			t.Errorf("the token is in %q", files)
		}
		session := startSession(h.With("SBX_HOST="+h.url, "SBX_TOKEN="+h.token), "a", "cat")
		session.echoes("over TCP")
		h.Sbx("token", "rm", "test")
		rig.Equal(t, "the session's exit code", session.wait().Code, 125)
		h.expect(401, `"code":"unauthorized"`, "GET /workspaces", "")
		h.expect(200, "{}", "GET /health", "")
		h.token = h.Sbx("token", "create", "brief", "--expires", "1ms")
		h.expect(401, "no valid token", "GET /workspaces", "")
	})
}

func TestAPINeedsTLSBeyondLoopback(t *testing.T) {
	if outside.Enter(t, nil) == nil {
		return
	}
	h := withAPI(rig.New(t, "SBX_API_LISTEN="+outside.Host+":0"))
	h.expect(200, "[]", "GET /workspaces", "")
	remote := h.With("SBX_HOST="+h.url, "SBX_TOKEN="+h.token)
	remote.Refused(1, "SBX_CA", "ls")
	remote.With("SBX_HOST="+strings.Replace(h.url, "https", "http", 1)).Refused(2, "would show the token", "ls")
	remote = remote.With("SBX_CA=" + filepath.Join(h.Home, "api", "cert.pem"))
	rig.Equal(t, "a run", remote.Sbx("run", "--", "echo", "over TLS"), "over TLS")
	h.url = strings.Replace(h.url, "https", "http", 1)
	h.expect(400, "HTTPS server", "GET /workspaces", "")
}

// The namespace keeps the repositories and images that it makes up from being looked for.
func TestAPIAgainstItsSchema(t *testing.T) {
	t.Parallel()
	schemathesis := rig.Python(t, "schemathesis")
	if outside.Enter(t, nil) == nil {
		return
	}
	h := withAPI(rig.New(t, "SBX_API_LISTEN=0"))
	h.Sbx("create", "a")
	h.Sbx("snapshot", "a", "s")
	h.Sbx("volume", "create", "v")
	// Made-up names find nothing, so a second round has real ones.
	h.WriteFiles(h.Dir, map[string]string{"real.toml": "[parameters]\n\"path.name\" = \"a\"\n\"path.id\" = \"1\"\n"})
	const (
		endless = "watchEvents|holdLease|getLogs|getAudit|watchFiles|runProcess|followProcess"
		// These would take the cache from other tests, or fill the host with guests.
		costly = "|prune|removeTemplate"
		needed = "|createWorkspace|forkWorkspace|removeWorkspace|awaitProcess|buildTemplate|resizeWorkspace"
	)
	for _, round := range [][]string{
		{"--config-file", "real.toml", "run", "--include-path-regex", "^/v1/workspaces/", "--exclude-operation-id-regex", "^(" + endless + needed + ")$"},
		{"run", "--exclude-operation-id-regex", "^(" + endless + costly + ")$"},
	} {
		out := h.Output(h.Tool(schemathesis, append(round, h.url+"/v1/openapi.json", "--url", h.url, "-H", "Authorization: Bearer "+h.token,
			"--seed", fmt.Sprint(setting("SBX_TEST_SEED", 1)), "--max-examples", fmt.Sprint(setting("SBX_TEST_EXAMPLES", 4)), "--phases", "fuzzing", "--no-shrink",
			"--request-timeout", "90", "--suppress-health-check", "all",
			"--checks", "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance")...))
		expectIn(h.Host, out, "passed")
		t.Log(out[max(len(out)-400, 0):])
	}
}
