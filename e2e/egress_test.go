package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// probes are shell functions for a guest. They set no time-out, so one that
// fails was refused, and not left waiting.
const probes = `
get() { curl -kfsS "$@" >/dev/null; }
tcp() { bash -c 'exec 3<>/dev/tcp/$0/$1 && printf "\1\n" >&3 && read -r <&3' "$@"; }
udp() { bash -c 'exec 3<>/dev/udp/$0/$1 && printf x >&3 && head -c1 <&3 >/dev/null' "$@"; }
dns() { getent ahostsv4 "$1" >/dev/null; }
`

func expectReach(h *rig.Host, name string, allowed, denied []string) {
	h.T.Helper()
	script := probes
	for _, probe := range allowed {
		script += fmt.Sprintf("%s || echo %q\n", probe, "denied: "+probe)
	}
	for _, probe := range denied {
		script += fmt.Sprintf("! %s 2>/dev/null || echo %q\n", probe, "allowed: "+probe)
	}
	if r := h.Try("exec", name, "--timeout", "8m", "--", "sh", "-c", script); r.Code != 0 || r.Stdout != "" {
		h.T.Fatalf("%s: exit code %d\n%s%s%s", name, r.Code, r.Stdout, r.Stderr, h.Sbx("egress", name))
	}
}

func auditOf(h *rig.Host, args ...string) (events []api.AuditEvent) {
	h.T.Helper()
	for line := range strings.Lines(h.Sbx(append([]string{"audit", "--json"}, args...)...)) {
		var e api.AuditEvent
		rig.Must(h.T, json.Unmarshal([]byte(line), &e))
		events = append(events, e)
	}
	return events
}

func expectIn(h *rig.Host, text string, parts ...string) {
	h.T.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			h.T.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func serveEcho(l net.Listener) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func TestEgress(t *testing.T) {
	// good.test and bad.test share an address, as on a CDN.
	world := outside.Enter(t, map[string]string{
		"good.test": "203.0.113.1", "bad.test": "203.0.113.1", "a.good.test": "203.0.113.2", "other.test": "203.0.113.3",
		"inner.test": "10.99.0.1", "home.good.test": outside.Host,
	})
	if world == nil {
		return
	}
	cert, _ := outside.Certificate(t) // the probes ignore it, so that only sbx can refuse them
	site := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/big" {
			_, _ = w.Write(make([]byte, 600<<10))
		}
	}
	outside.Serve(t, world.Listen(":80"), nil, site)
	outside.Serve(t, world.Listen(":443"), cert, site)
	go serveEcho(world.Listen(":7"))
	for _, addr := range []string{"203.0.113.1", "203.0.113.3", "10.99.0.1"} {
		world.ServeUDP(addr+":7", func(data []byte) []byte { return data })
	}
	own, err := net.Listen("tcp4", ":80") // on every address of the namespace's host
	rig.Must(t, err)
	outside.Serve(t, own, nil, site)
	database, port := outside.Loopback(t)
	go serveEcho(database)

	h := rig.New(t)
	const proxy = "-x http://198.19.255.1:3128 "
	h.Sbx("create", "box", "--allow", "good.test,*.good.test:443", "--on-start", "curl -fs http://other.test && touch /tmp/leaked; true")
	names := func(h *rig.Host, name string) {
		expectReach(h, name, []string{"get https://good.test"}, []string{"get https://other.test", "get http://203.0.113.3", "test -e /tmp/leaked"})
	}

	t.Run("names", func(t *testing.T) {
		h := h.In(t)
		expectReach(h, "box", []string{
			"get --resolve good.test:443:203.0.113.1 https://good.test", "get http://good.test http://good.test", "get https://a.good.test",
			"tcp good.test 7", "udp good.test 7", "get " + proxy + "https://good.test",
		}, []string{
			"dns data1.bad.test", "get " + proxy + "http://data2.bad.test", "get -H Host:data3.bad.test http://good.test", "get http://a.good.test",
			"get http://203.0.113.1", "get https://203.0.113.1", "tcp 203.0.113.3 7", "udp 203.0.113.3 7", "udp 203.0.113.53 53",
			"get --resolve bad.test:443:203.0.113.1 https://bad.test", "get --resolve good.test:443:203.0.113.3 https://good.test",
			"get --connect-to ::good.test: https://a.good.test", "get " + proxy + "--connect-to ::good.test: https://bad.test",
			"get http://good.test --next -fs -H Host:bad.test http://good.test",
		})
		if world.Asked("bad.test") || !world.Asked("a.good.test") {
			t.Error("the resolver was asked for a name that is not allowed, or for none")
		}
		expectIn(h, h.Sbx("audit", "box"), "touch /tmp/leaked")
		expectIn(h, h.Sbx("egress", "box"), "*.good.test:443", "data1.bad.test", "203.0.113.3:7", "not on the allowlist")
	})

	t.Run("it lasts", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("snapshot", "box", "strict")
		names(h, h.Sbx("fork", "box", "child"))
		names(h, h.Sbx("create", "copy", "--from", "strict"))
		h.Sbx("rm", "child", "copy")
		h.Sbx("pause", "box")
		h.Sbx("egress", "box", "--deny", "a.good.test")
		rig.Equal(t, "the state after a change", h.States(), "box=paused")
		h.Sbx("snapshot", "restore", "box", "strict")
		h.Sbx("daemon", "stop")
		names(h, "box")
		expectReach(h, "box", nil, []string{"get https://a.good.test"})
		h.Sbx("egress", "box", "--remove", "a.good.test")
	})

	t.Run("a change is whole", func(t *testing.T) {
		h := h.In(t)
		h.Refused(2, "is not a name", "egress", "box", "--allow", "other.test", "--deny", "a b/")
		h.Arm("contain", "fail")
		rig.Equal(t, "the exit code", h.Try("egress", "box", "--allow", "other.test").Code, 1)
		names(h, "box")
		// The supervisor finishes what a daemon asked for before it died.
		resume, daemon := h.Arm("contain", "wait"), h.Daemon()
		wait := h.Start(h.Command("egress", "box", "--egress", "none"))
		h.AwaitStep("contain")
		daemon.Signal(9)
		wait()
		resume()
		h.Eventually("the record has the change", func() bool { return rig.JSON[api.EgressReport](h, "egress", "box").Mode == api.EgressNone })
		expectReach(h, "box", nil, []string{"dns good.test", "tcp 203.0.113.1 7", "udp 203.0.113.1 7", "get " + proxy + "http://good.test"})
	})

	t.Run("open and public", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("egress", "box", "--egress", "open")
		host := []string{"get http://" + outside.Host, "get http://home.good.test", "get " + proxy + "http://home.good.test", "tcp host.sbx.internal " + port}
		inner := []string{"get http://inner.test", "tcp 10.99.0.1 7", "udp 10.99.0.1 7", "get " + proxy + "http://inner.test"}
		expectReach(h, "box", append(inner, "get https://bad.test"), host)
		h.Sbx("egress", "box", "--egress", "public")
		expectReach(h, "box", []string{"get https://other.test", "udp other.test 7"}, append(inner, host...))
	})

	t.Run("deny", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("egress", "box", "--egress", "open", "--deny", "bad.test", "--deny", "203.0.113.2/31:80")
		expectReach(h, "box", []string{"get https://good.test", "get https://other.test"}, []string{
			"dns bad.test", "get --resolve bad.test:443:203.0.113.1 https://bad.test", "get https://203.0.113.1", "get http://other.test",
		})
		h.Sbx("egress", "box", "--remove", "bad.test,203.0.113.2/31:80")
	})

	t.Run("a change closes connections", func(t *testing.T) {
		h := h.In(t)
		s := startSession(h, "box", `exec bash -c 'exec 3<>/dev/tcp/good.test/7 4<>/dev/tcp/other.test/7; echo open; read -r
			read -r <&4 || echo closed; echo kept >&3; head -n1 <&3'`)
		s.expect("open")
		h.Sbx("egress", "box", "--allow", "good.test")
		fmt.Fprintln(s.in)
		s.expect("closed")
		s.expect("kept")
	})

	t.Run("addresses and host ports", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("egress", "box", "--allow", "10.99.0.0/16:7", "--allow", outside.Host, "--host-port", port)
		expectReach(h, "box", []string{"tcp 10.99.0.1 7", "udp 10.99.0.1 7", "tcp host.sbx.internal " + port},
			[]string{"get http://10.99.0.1", "get http://" + outside.Host, "get http://host.sbx.internal"})
		h.Sbx("egress", "box", "--remove", "host.sbx.internal:"+port)
		expectReach(h, "box", nil, []string{"tcp host.sbx.internal " + port})
	})

	t.Run("bandwidth and connections", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("egress", "box", "--bandwidth", "8mbit")
		began := time.Now()
		expectReach(h, "box", []string{"get http://good.test/big"}, nil)
		if took := time.Since(began); took < 500*time.Millisecond { // a lower bound, which no load can break
			t.Errorf("600K came in %s", took)
		}
		h.Sbx("egress", "box", "--bandwidth", "off", "--max-connections", "2")
		expectReach(h, "box", nil, []string{"bash -c 'exec 3<>/dev/tcp/good.test/7 4<>/dev/tcp/good.test/7 5<>/dev/tcp/good.test/7'"})
		expectIn(h, h.Sbx("egress", "box"), "over the workspace's limit of connections")
	})

	t.Run("a proposal", func(t *testing.T) {
		h := h.In(t)
		used := []string{"get https://good.test", "get http://other.test", "tcp 10.99.0.1 7"}
		expectReach(h, h.Sbx("create", "trial"), used, nil)
		proposal := h.Sbx("egress", "trial", "--propose")
		rig.Equal(t, "the proposal", proposal, "10.99.0.1:7\ngood.test:443\nother.test:80")
		h.Sbx("egress", "trial", "--allow", proposal)
		expectReach(h, "trial", used, []string{"get https://other.test"})
		expectIn(h, h.Sbx("audit", "trial"), "allowed   tcp good.test:443 [203.0.113.1]", "denied    tcp other.test:443", "policy    (egress allow; allow 10.99")
	})
}

func TestContainmentRefusesBadInput(t *testing.T) {
	h := rig.New(t, "TOKEN=a-value-of-some-length")
	for cause, args := range map[string][]string{
		"no egress mode":           {"--egress", "closed"},
		"the mode is empty":        {"--egress="},
		"contradicts":              {"--egress", "open", "--allow", "a.test"},
		`"" is not a name`:         {"--allow="},
		"is a URL":                 {"--deny", "https://a.test/"},
		"the host itself":          {"--allow", "localhost:5432"},
		"is not a port":            {"--host-port", "70000"},
		"is not a rate":            {"--bandwidth", "10"},
		"needs the host":           {"--secret", "TOKEN"},
		"that of a variable":       {"--secret", "TOKEN=a-value-of-some-length@a.test"},
		"too wide":                 {"--secret", "TOKEN@*.test"},
		"both a secret":            {"--secret", "TOKEN@a.test", "--env", "TOKEN"},
		"holds the value":          {"--secret", "TOKEN@a.test", "--env", "AUTH=Bearer a-value-of-some-length"},
		"could mean no limit or n": {"--audit-keep", "off"},
	} {
		if r := h.Refused(2, cause, append([]string{"create", "box"}, args...)...); strings.Contains(r.Stderr, "a-value") {
			t.Error(r)
		}
	}
	h.Refused(1, "has no value", "create", "box", "--secret", "UNSET@a.test")
	h.Refused(2, "can be seen by other users", "secret", "set", "TOKEN", "value")
	h.Refused(2, "is empty", "secret", "set", "TOKEN")
	h.Refused(1, "no audit log", "audit", "box")
	rig.Equal(t, "the workspaces", h.States(), "")
	h.Eventually("no value is left", func() bool { return len(filesHolding(h, h.Home, "a-value-of")) == 0 })
}
