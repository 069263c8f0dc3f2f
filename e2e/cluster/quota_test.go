package cluster

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func createSmallest(name string) []string {
	return []string{"create", name, "--cpus", "1", "--memory", "256M", "--disk", "1G"}
}

func TestAQuotaHoldsAcrossNodes(t *testing.T) {
	c := clusterrig.Shared(t)
	operator := c.Host()
	operator.Sbx("tenant", "create", "capped", "--max-workspaces", "3")
	t.Cleanup(func() { operator.Sbx("tenant", "rm", "--force", "capped") })
	token := operator.Sbx("token", "create", "capped", "--tenant", "capped")
	h := operator.With("SBX_TOKEN=" + token)

	var creates []func() rig.Result
	for i := range 7 {
		creates = append(creates, h.Start(h.Command(createSmallest(fmt.Sprint("w", i))...)))
	}
	var made []string
	for _, wait := range creates {
		if r := wait(); r.Code == 0 {
			made = append(made, strings.TrimSpace(r.Stdout))
		} else if !strings.Contains(r.Stderr, "the quota is 3 workspaces, with 3 in use in the cluster") {
			t.Errorf("%s", r)
		}
	}
	rig.Equal(t, "creates that went through", len(made), 3)
	rig.Equal(t, "workspaces in use", rig.JSON[api.Tenant](operator, "tenant", "info", "capped").Used.Workspaces, 3)

	// A fork stays on its parent's node, which gets the place that another has freed.
	h.Sbx("rm", "--force", made[0])
	h.Sbx("fork", made[1], "child", "--paused")
	h.Refused(1, "with 3 in use in the cluster", "fork", made[2], "--paused")

	account := rig.JSON[api.Account](h, "usage", "--by", "workspace")
	var ran int
	for _, row := range account.Rows {
		if rig.Equal(t, "tenant", row.Tenant, "capped"); row.VCPUSeconds > 0 {
			ran++
		}
	}
	if ran != 3 || len(account.Missing) > 0 {
		t.Errorf("the account is %+v", account)
	}
	var counted float64
	for line := range strings.Lines(metricsFor(t, c, token)) {
		var node, tenant string
		var seconds float64
		if _, err := fmt.Sscanf(line, "sbx_vcpu_seconds_total{node=%q,tenant=%q} %g", &node, &tenant, &seconds); err == nil {
			rig.Equal(t, "the tenant of a counter on "+node, tenant, "capped")
			counted += seconds
		}
	}
	// The counters stop at each guest's last stamp, and so lag a little.
	if later := rig.JSON[api.Account](h, "usage"); counted < account.VCPUSeconds/2 || counted > later.VCPUSeconds+0.01 {
		t.Errorf("the metrics count %v s, and the account first %v and then %v", counted, account.VCPUSeconds, later.VCPUSeconds)
	}
}

func metricsFor(t *testing.T, c *clusterrig.Cluster, token string) string {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, clusterrig.URL(c.Address)+"/v1/metrics", nil)
	rig.Must(t, err)
	req.Header.Set("Authorization", "Bearer "+token)
	reply, err := (&http.Transport{TLSClientConfig: c.TLS(), DisableKeepAlives: true}).RoundTrip(req)
	rig.Must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	rig.Must(t, err)
	return string(text)
}

func TestALostNodeGivesBackItsShareAndKeepsItsAccount(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Start(t, clusterrig.Options{Nodes: 2, Routers: 1, Set: []string{"node.lease=3s", "node.backupEvery=1s"}})
	operator := c.Host()
	operator.Sbx("tenant", "create", "web", "--max-workspaces", "1", "--max-cpus", "1")
	h := operator.With("SBX_TOKEN=" + operator.Sbx("token", "create", "web", "--tenant", "web"))
	h.Sbx(createSmallest("box")...)
	h.Sh("box", "head -c 16M /dev/urandom >file; sync")
	before := rig.JSON[api.Account](h, "usage")
	// The account is copied as often as the workspace, and is far smaller.
	h.Eventually("a later backup is in the store", func() bool {
		taken, _ := time.Parse(time.RFC3339, c.Kubectl("get", "workspace", "web.box", "-o", "jsonpath={.status.backup.takenAt}"))
		return taken.After(before.Until.Add(2 * time.Second))
	})

	lost := c.NodeOf("web.box")
	lost.Lose()
	h.Eventually("the workspace is back, at the very limit of its quota", func() bool { return h.Try("exec", "box", "--", "true").Code == 0 })
	h.Sh("box", "test -s file")
	if status := c.Kubectl("get", "tenant", "web", "-o", "jsonpath={.status.shares}"); strings.Contains(status, lost.Name) {
		t.Errorf("the shares are %s", status)
	}
	h.Refused(1, "with 1 in use in the cluster", createSmallest("more")...)
	after := rig.JSON[api.Account](h, "usage")
	if after.VCPUSeconds < before.VCPUSeconds || len(after.Missing) != 1 || !strings.Contains(after.Missing[0], lost.Name+" is counted up to") {
		t.Errorf("the account had %v s, and is now %+v", before.VCPUSeconds, after)
	}
}
