package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/net/proxy"
	"golang.org/x/net/websocket"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func TestForwards(t *testing.T) {
	t.Parallel()
	h := withSSH(rig.New(t))
	h.Sbx("create", "api")
	installProbe(h.Host, "api", "echo tcp6 [::1]:7001", "echo tcp4 127.0.0.1:7002", "echo tcp4 0.0.0.0:7003",
		"mute tcp4 127.0.0.1:7004", "web tcp4 127.0.0.1:7005", "echo unix /tmp/echo.sock")
	for _, test := range []struct {
		name string
		run  func(sshHost)
	}{
		{"ports", listsPorts}, {"sbx forward", forwardsPorts}, {"ssh inward", sshForwardsInward}, {"ssh outward", sshForwardsOutward},
		{"VS Code", likeVSCode}, {"Cursor", likeCursor}, {"JetBrains Gateway", likeJetBrains}, {"Zed", likeZed}, {"open", opensEditors},
		{"previews", previews}, {"sleep", forwardsLetItSleep},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(h.in(t)) })
	}
}

func listsPorts(h sshHost) {
	var got []string
	for _, l := range rig.JSON[[]api.Listener](h.Host, "ports", "api") {
		got = append(got, fmt.Sprint(l.Address, " ", l.Port, " ", l.Process))
	}
	rig.Equal(h.T, "ports", strings.Join(got, ", "),
		"::1 7001 netprobe, 127.0.0.1 7002 netprobe, 0.0.0.0 7003 netprobe, 127.0.0.1 7004 netprobe, 127.0.0.1 7005 netprobe")
}

// startForward gives the local addresses.
func startForward(h sshHost, specs ...string) (addresses []string) {
	s := converse(h.Host, h.Command(append([]string{"forward", "--json", "api"}, specs...)...))
	var forwards []struct{ Address string }
	rig.Must(h.T, json.NewDecoder(s.out).Decode(&forwards))
	for _, f := range forwards {
		addresses = append(addresses, f.Address)
	}
	return addresses
}

func forwardsPorts(h sshHost) {
	addresses := startForward(h, "0:7999", "0:7001", "0:7002", "0:7003")
	conn, err := net.Dial("tcp", addresses[0])
	if err == nil {
		_, err = io.ReadAll(conn)
	}
	if err == nil {
		h.T.Error("a port on which nothing listens gave an empty answer")
	}
	for _, address := range addresses[1:] {
		expectEchoAt(h.T, "tcp", address)
	}
	h.Sbx("daemon", "stop")
	expectEchoAt(h.T, "tcp", addresses[1])

	_, taken, _ := strings.Cut(addresses[1], ":")
	h.Refused(1, "address already in use", "forward", "api", taken+":7001")
	h.Refused(2, "is not a port", "forward", "api", "70000")
	h.Refused(1, "no workspace", "forward", "nope", "0:80")

	conn, err = h.Client().Dial(h.T.Context(), "api", 7001)
	expectEcho(h.T, conn, err)
	if _, err := h.Client().Dial(h.T.Context(), "api", 7999); err == nil || !strings.Contains(err.Error(), "refused") {
		h.T.Errorf("dialling a closed port gave %v", err)
	}
}

func sshForwardsInward(h sshHost) {
	dir, socks := shortDir(h.T), freePort(h.T)
	args, targets := []string{"-D", socks}, []string{"localhost:7001", "localhost:7002", "127.0.0.1:7003", "/tmp/echo.sock"}
	for i, target := range targets {
		args = append(args, "-L", fmt.Sprint(dir, "/", i, ":", target))
	}
	h.cat(append(args, "sbx-api")...)
	for i := range targets {
		expectEchoAt(h.T, "unix", fmt.Sprint(dir, "/", i))
	}
	conn, err := throughSOCKS(h.T, socks, "localhost:7001")
	expectEcho(h.T, conn, err)

	stdio := h.ssh("-W", "localhost:7002", "sbx-api")
	stdio.Stdin = strings.NewReader("hello ")
	rig.Equal(h.T, "ssh -W", h.Output(stdio), "hello bye")
	// That port is open on the host's loopback, and not on the guest's.
	h.fails(h.ssh("-W", "127.0.0.1:"+socks, "sbx-api"), 255, "refused")
}

func throughSOCKS(t testing.TB, port, target string) (net.Conn, error) {
	dialer, err := proxy.SOCKS5("tcp", "127.0.0.1:"+port, nil, proxy.Direct)
	rig.Must(t, err)
	return dialer.Dial("tcp", target)
}

func sshForwardsOutward(h sshHost) {
	socket := filepath.Join(shortDir(h.T), "echo")
	converse(h.Host, h.Tool(filepath.Join(h.Dir, "netprobe"), "echo", "unix", socket)).expect("listening")
	master := h.master("-o", "ExitOnForwardFailure=yes", "-R", "7100:"+socket, "-R", "/tmp/back.sock:"+socket)
	chosen := h.Output(h.ssh(append(master, "-O", "forward", "-R", "0:"+socket, "sbx-api")...))
	for _, target := range []string{"tcp localhost:7100", "unix /tmp/back.sock", "tcp localhost:" + chosen} {
		h.Expect("api", "printf 'hello ' | netprobe dial "+target, "hello bye")
	}
	h.Output(h.ssh(append(master, "-O", "cancel", "-R", "7100:"+socket, "sbx-api")...))
	h.Eventually("the canceled forward is gone", func() bool { return !strings.Contains(h.Sbx("ports", "api"), "7100") })
	h.fails(h.ssh("-o", "ExitOnForwardFailure=yes", "-N", "-R", "7002:"+socket, "sbx-api"), 255, "forwarding failed")
	expectAudited(h.Host, "api", `"target":"localhost:7100","detail":"ssh, outward"`)
}

func fetch(t testing.TB, c *http.Client, address string) string {
	t.Helper()
	response, err := c.Get(address)
	rig.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func previews(h sshHost) {
	address := h.Sbx("url", "api", "7005")
	base, query, _ := strings.Cut(address, "/?")
	jar, _ := cookiejar.New(nil)
	stranger, user := new(http.Client), &http.Client{Jar: jar}
	rig.Equal(h.T, "with the token", fetch(h.T, user, address+"&a=1"), `200 /?a=1 cookie="" header=""`)
	rig.Equal(h.T, "with the cookie", fetch(h.T, user, base+"/next"), `200 /next cookie="" header=""`)

	socket, err := websocket.Dial("ws"+strings.TrimPrefix(base, "http")+"/ws?"+query, "", base)
	rig.Must(h.T, err)
	var echo string
	rig.Must(h.T, websocket.Message.Send(socket, "ping"))
	rig.Must(h.T, websocket.Message.Receive(socket, &echo))
	rig.Equal(h.T, "the WebSocket's echo", echo, "ping")

	if got := fetch(h.T, stranger, h.Sbx("url", "api", "7999")); !strings.HasPrefix(got, "502") || !strings.Contains(got, "sbx ports api") {
		h.T.Errorf("a closed port gave %q", got)
	}
	h.Sbx("daemon", "stop")
	h.Sbx("pause", "api")
	rig.Equal(h.T, "the address under another daemon", h.Sbx("url", "api", "7005"), address)
	for _, wrong := range []string{base, strings.Replace(address, ".7005.", ".7002.", 1), base + "/?sbx_token=" + url.QueryEscape("../api.1.")} {
		rig.Equal(h.T, wrong, fetch(h.T, stranger, wrong)[:3], "403")
	}
	rig.Equal(h.T, "after strangers", h.States(), "api=paused")
	rig.Equal(h.T, "a request that wakes it", fetch(h.T, stranger, address)[:3], "200")
}

func forwardsLetItSleep(h sshHost) {
	addresses := startForward(h, "0:7002")
	// The browser's connection stays open, and the mute server's end does too.
	rig.Equal(h.T, "a preview", fetch(h.T, new(http.Client), h.Sbx("url", "api", "7005"))[:3], "200")
	conn, err := h.Client().Dial(h.T.Context(), "api", 7004)
	rig.Must(h.T, err)
	conn.Close()
	h.Sbx("ttl", "api", "--idle", "1s")
	h.Eventually("it sleeps under `sbx ports`", func() bool { return h.Sbx("ports", "api", "--json") == "[]" })
	rig.Equal(h.T, "after ports", h.States(), "api=paused")
	expectEchoAt(h.T, "tcp", addresses[0])
}
