package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func forwardsOf(h *rig.Host) string {
	var all []string
	for _, f := range rig.JSON[[]api.Forward](h, "forward", "--list") {
		all = append(all, fmt.Sprint(f.Workspace, ":", f.Port))
	}
	return strings.Join(all, " ")
}

func accepts(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func TestBackgroundForwards(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "api")
	installProbe(h, "api", "echo tcp6 [::1]:27001")
	fixed := rig.JSON[[]api.Forward](h, "forward", "api", "0:27001", "0:27999", "--background")
	expectEchoAt(t, "tcp", fixed[0].Address)
	expectAudited(h, "api", `"target":"localhost:27001","detail":"background forward"`)
	conn, err := net.Dial("tcp", fixed[1].Address)
	if err == nil {
		_, err = io.ReadAll(conn)
	}
	if err == nil {
		t.Error("a port on which nothing listens gave an empty answer")
	}
	h.Refused(1, "address already in use", "forward", "api", "--background", "0:1", fmt.Sprint(fixed[0].LocalPort, ":2"))
	h.Refused(1, "no background forward has the port 1", "forward", "api", "--end", "1")
	h.Refused(1, "no workspace", "forward", "--list", "nope")
	h.Refused(2, "NAME is missing", "forward", "--end")
	h.Sbx("forward", "api", "--end", "27999")
	rig.Equal(t, "the forwards", forwardsOf(h), "api:27001")

	// A connection outlives the daemon, and the next daemon listens again.
	conn, err = net.Dial("tcp", fixed[0].Address)
	rig.Must(t, err)
	_, err = conn.Write([]byte{0})
	rig.Must(t, err)
	_, err = conn.Read(make([]byte, 1))
	h.Sbx("daemon", "stop")
	expectEcho(t, conn, err)
	h.Sbx("ls")
	expectEchoAt(t, "tcp", fixed[0].Address)
	// After a crash no command is needed.
	h.Daemon().Signal(syscall.SIGKILL)
	h.Eventually("the port is closed", func() bool { return !accepts(fixed[0].Address) })
	h.Eventually("the port is back", func() bool { return accepts(fixed[0].Address) })

	h.Sbx("forward", "api", "--auto", "--background")
	here := converse(h, h.Command("forward", "api", "--auto", "--json"))
	h.Expect("api", "{ setsid netprobe echo tcp4 127.0.0.1:27002 </dev/null 2>&1 & echo $! >/tmp/pid; } | head -1", "listening")
	h.Eventually("the new port is forwarded", func() bool { return forwardsOf(h) == "api:27001 api:27002" })
	var found []api.Forward
	for lines := json.NewDecoder(here.out); len(found) < 2; {
		rig.Must(t, lines.Decode(&found))
	}
	expectEchoAt(t, "tcp", found[1].Address)

	// Following keeps nothing awake and wakes nothing, but what it has found does wake.
	auto := rig.JSON[[]api.Forward](h, "forward", "--list")[1]
	h.Sbx("ttl", "api", "--idle", "2s")
	h.Eventually("it sleeps", func() bool { return h.States() == "api=paused" })
	h.Sbx("ttl", "api", "--idle", "off")
	h.Sbx("daemon", "stop")
	rig.Equal(t, "under another daemon", forwardsOf(h)+" "+h.States(), "api:27001 api:27002 api=paused")
	expectEchoAt(t, "tcp", auto.Address)
	h.Sh("api", "kill $(cat /tmp/pid)")
	h.Eventually("the closed port goes", func() bool { return forwardsOf(h) == "api:0 api:27001" })

	h.Sbx("rm", "api")
	rig.Equal(t, "a port after the removal", accepts(fixed[0].Address), false)
	rig.Equal(t, "the exit code of --auto", here.wait().Code, 1)
	h.Sbx("undelete", "api")
	h.Sbx("daemon", "stop")
	rig.Equal(t, "the forwards after an undelete", forwardsOf(h), "")
}
