package visitors

import (
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/websocket"

	"sbx/e2e/internal/rig"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

// curl gives the body, the status and the last address. Whatever the name, it connects to the last router.
func (s Server) curl(args ...string) string {
	h, last := s.Operator, s.API[len(s.API)-1]
	_, host, _ := strings.Cut(last, "://")
	script := `exec curl ${SBX_CA:+--cacert "$SBX_CA"} "$@"`
	rig.Need(h.T, "curl")
	return h.Output(h.Tool("sh", append([]string{"-c", script, "curl", "-sS", "--noproxy", "*", "--connect-to", "::" + host, "-w", " %{http_code} %{url_effective}"}, args...)...))
}

func (s Server) expectStatus(what, status string, args ...string) {
	s.Operator.T.Helper()
	if got := s.curl(args...); !strings.Contains(got, " "+status+" http") {
		s.Operator.T.Fatalf("%s: want %s, got %q", what, status, got)
	}
}

func (s Server) socket(address string) *websocket.Conn {
	t := s.Operator.T
	config, err := websocket.NewConfig("ws"+strings.TrimPrefix(strings.Replace(address, "/?", "/ws?", 1), "http"), s.API[0])
	rig.Must(t, err)
	config.TlsConfig = s.TLS
	socket, err := websocket.DialConfig(config)
	rig.Must(t, err)
	t.Cleanup(func() { socket.Close() })
	var echo string
	rig.Must(t, websocket.Message.Send(socket, "ping"))
	rig.Must(t, websocket.Message.Receive(socket, &echo))
	rig.Equal(t, "the WebSocket's echo", echo, "ping")
	return socket
}

func (s Server) expectEnd(socket *websocket.Conn, gone string) {
	t := s.Operator.T
	t.Helper()
	rig.Must(t, socket.SetReadDeadline(time.Now().Add(timeouts.Scale(time.Minute))))
	if err := websocket.Message.Receive(socket, new(string)); err == nil || os.IsTimeout(err) {
		t.Errorf("the WebSocket has outlasted %s", gone)
	}
}

// Previews needs the namesakes of both tenants.
func (s Server) Previews() {
	t, acme := s.Operator.T, s.In("acme")
	acme.InstallProbe("api", "web tcp4 127.0.0.1:7005")
	ada, bob := s.bearer("ada", "--tenant", "acme"), s.bearer("bob", "--tenant", "bolt")
	made := ada.Try("url", "api", "7005")
	address := strings.TrimSpace(made.Stdout)
	if !strings.HasPrefix(address, s.API[0]+"/?") || made.Stderr != "" {
		t.Fatal(made)
	}
	rig.Equal(t, "a program's request", s.curl(address+"&a=1"), `/?a=1 cookie="" header="" 200 `+address+"&a=1")
	s.expectStatus("the namesake, which has no server", "502", bob.Sbx("url", "api", "7005"))
	s.expectStatus("a token that was changed", "403", address+"0")
	token := rig.JSON[api.Preview](ada, "url", "api", "7005").Token
	s.expectStatus("a path of the API", "200", "-H", "Sbx-Token: "+token, s.API[0]+"/v1/workspaces")
	s.expectStatus("the API, with a preview's token", "401", "-H", "Authorization: Bearer "+token, s.API[0]+"/v1/workspaces")

	seen := strings.Fields(s.curl("-L", "-c", "jar", "-H", "Sec-Fetch-Mode: navigate", address))
	page, err := url.Parse(seen[len(seen)-1])
	rig.Must(t, err)
	if seen[1] != `cookie=""` || page.RawQuery != "" || !strings.HasPrefix(page.Host, "api-7005-") || !strings.HasSuffix(page.Hostname(), "."+s.Domain) {
		t.Fatalf("a browser ends with %q", seen)
	}
	s.expectStatus("the page's own request", "200", "-b", "jar", "-H", "Sec-Fetch-Site: same-origin", page.String()+"next")
	s.expectStatus("another preview's request", "403", "-b", "jar", "-H", "Sec-Fetch-Site: same-site", page.String())
	s.expectStatus("the name alone", "403", page.String())
	if log := acme.Sbx("audit", "api", "--json"); !strings.Contains(log, `"detail":"preview"`) {
		t.Errorf("the preview is not in\n%s", log)
	}

	s.bearer("reader", "--tenant", "acme", "--read-only").Refused(1, "read-only", "url", "api", "7005")
	s.bearer("elsewhere", "--tenant", "acme", "--workspace", "other").Refused(1, "no workspace", "url", "api", "7005")
	labelled := s.bearer("web", "--tenant", "acme", "--label", "team=web").Sbx("url", "api", "7005")
	s.expectStatus("with the label", "200", labelled)
	open := s.socket(labelled)
	acme.Sbx("set", "api", "--label", "team=other")
	s.expectStatus("without it", "403", labelled)
	s.expectEnd(open, "the label")

	acme.Sbx("rename", "api", "shop")
	s.expectStatus("after a rename", "200", address)
	acme.Sbx("rename", "shop", "api")
	socket := s.socket(address)
	s.Operator.Sbx("token", "rm", "ada")
	s.expectEnd(socket, "its token")
	s.bearer("ada", "--tenant", "acme")
	s.expectStatus("with another token of that name", "403", address)
}
