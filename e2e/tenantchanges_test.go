package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func TestAHostPortClosesToATenantWithItsCeiling(t *testing.T) {
	t.Parallel()
	listener, port := outside.Loopback(t)
	outside.Serve(t, listener, nil, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "reached") })
	operator := rig.New(t)
	h := tenantWith(operator, "--host-port", port)
	h.Sbx(smallest("create", "box", "--host-port", port)...)
	get := "curl -s http://host.sbx.internal:" + port + " || echo closed"
	h.Expect("box", get, "reached")
	operator.Sbx("tenant", "set", "web", "--no-ceiling")
	h.Expect("box", get, "closed")
	h.Sbx("fork", "box", "child")
	h.Expect("child", get, "closed")
	h.Refused(1, "sbx tenant set web --host-port "+port, "egress", "box", "--host-port", port)
	h.Refused(1, "may not open port "+port, "create", "--host-port", port)
}

func TestATenantsThrowawaysOutliveTheOperatorsDaemon(t *testing.T) {
	t.Parallel()
	h := share(rig.New(t))
	web := h.tenant("web")
	// Over TCP it starts no daemon, so there is a time with none.
	c, err := client.New(client.Options{Host: h.url, Token: h.Sbx("token", "create", "program", "--tenant", "web")})
	rig.Must(t, err)
	throwaway := func(name string) (abandon func()) {
		ctx, abandon := context.WithCancel(t.Context())
		lease, err := c.Lease(ctx)
		rig.Must(t, err)
		_, err = c.Create(t.Context(), api.CreateRequest{Name: name, Lease: lease, CPUs: 1, MemoryBytes: 256 << 20})
		rig.Must(t, err)
		return abandon
	}
	defer throwaway("held")()
	abandon := throwaway("left")
	web.Sh("held", "echo work >file")

	h.Daemon().Signal(syscall.SIGKILL)
	h.Eventually("nothing answers", func() bool { return web.Try("ls").Code != 0 })
	abandon()
	h.Sbx("ls")
	web.Expect("held", "cat file", "work")
	if rig.Effort(false, true) {
		h.Eventually("the grace is over", func() bool { return !strings.Contains(web.States(), "left") })
		web.Expect("held", "cat file", "work")
		h.Sbx("daemon", "stop")
		h.Sbx("ls")
		web.Expect("held", "cat file", "work")
	}
}
