package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

// smallest is the flags of a create whose figures are easy to add up.
func smallest(args ...string) []string {
	return append(args, "--cpus", "1", "--memory", "512M", "--disk", "1G")
}

// tenantWith makes the tenant web, and gives the host that acts as it.
func tenantWith(operator *rig.Host, limits ...string) *rig.Host {
	operator.Sbx(append([]string{"tenant", "create", "web"}, limits...)...)
	operator.T.Cleanup(func() { operator.Sbx("tenant", "rm", "--force", "web") })
	return operator.With("SBX_TENANT=web")
}

func usedBy(h *rig.Host) api.Resources { return rig.JSON[api.Tenant](h, "tenant", "info").Used }

func buildArgs(t *testing.T, name, dockerfile string) []string {
	dir := t.TempDir()
	rig.Must(t, os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o600))
	return []string{"template", "build", name, dir}
}

func TestQuotasHoldOnEveryPath(t *testing.T) {
	operator := rig.New(t)
	h := tenantWith(operator, "--max-workspaces", "3", "--max-cpus", "2", "--max-memory", "2G", "--max-disk", "4G")
	limit := func(flags ...string) { operator.Sbx(append([]string{"tenant", "set", "web"}, flags...)...) }
	const noCPU = "needs 1 CPU, and the quota is 2 CPUs, with 2 in use"

	var creates []func() rig.Result
	for i := range 6 {
		creates = append(creates, h.Start(h.Command(smallest("create", fmt.Sprint("w", i))...)))
	}
	var made []string
	for _, wait := range creates {
		if r := wait(); r.Code == 0 {
			made = append(made, strings.TrimSpace(r.Stdout))
		} else {
			expectIn(h, r.Stderr, noCPU, "--max-cpus")
		}
	}
	rig.Equal(t, "creates that went through", len(made), 2)
	rig.Equal(t, "use", usedBy(h), api.Resources{Workspaces: 2, CPUs: 2, MemoryBytes: units.GiB, DiskBytes: 2 * units.GiB})
	// A rename keeps its place, though it pauses.
	h.Sbx("rename", made[0], "a")
	h.Sbx("rename", made[1], "b")

	h.Refused(1, "a fork of a "+noCPU, "fork", "a", "c")
	h.Refused(1, "forking a 2 times needs 2 workspaces, and the quota is 3 workspaces, with 2 in use", "fork", "a", "--count", "2", "--paused")
	h.Sbx("fork", "a", "c", "--paused")
	h.Refused(1, "starting c "+noCPU, "resume", "c")
	expectIn(h, h.Try("exec", "c", "--", "true").Stderr, noCPU)
	expectIn(h, h.Try("ssh-proxy", "c").Stderr, noCPU)
	h.Refused(1, "building t "+noCPU, smallest(buildArgs(t, "t", "FROM base\nRUN true\n")...)...)
	h.Refused(1, "needs 3G of memory, and the quota is 2G", "resize", "a", "--memory", "3G")
	h.Refused(1, "resizing a needs 2G of disk, and the quota is 4G of disk, with 3G in use", "resize", "a", "--disk", "3G")
	h.Refused(1, "the volume v needs 2G of disk", "volume", "create", "v", "--size", "2G")

	// A snapshot counts what it stores, and a second one only what it adds.
	h.Sh("a", "head -c 20M /dev/urandom >file")
	h.Sbx("snapshot", "a", "s", "--disk-only")
	first := usedBy(h).DiskBytes - 3*units.GiB
	h.Sbx("snapshot", "a", "again", "--disk-only")
	if both := usedBy(h).DiskBytes - 3*units.GiB; first < 20*units.MiB || both > 25*units.MiB {
		t.Errorf("one snapshot counts %d bytes, and two %d", first, both)
	}
	archive := filepath.Join(t.TempDir(), "s.tar.zst")
	if rig.Effort(false, true) {
		h.Sbx("snapshot", "export", "s", archive)
	}
	h.Refused(1, "restoring c "+noCPU, "snapshot", "restore", "c", "s")
	h.Sbx("rm", "c")
	h.Refused(1, noCPU, "create", "d", "--from", "s")
	h.Refused(1, noCPU, smallest("create", "d", "--rescue", "snapshot:s")...)

	// What is over a lower quota stays, and can still be put away.
	limit("--max-workspaces", "1", "--max-cpus", "1", "--max-disk", "1G")
	rig.Equal(t, "states", h.States(), "a=running b=running")
	h.Refused(1, "undeleting c needs 1 workspace, and the quota is 1 workspace, with 2 in use", "undelete", "c")
	h.Refused(1, "the snapshot more needs", "snapshot", "a", "more")
	if rig.Effort(false, true) {
		h.Refused(1, "the snapshot back needs", "snapshot", "import", archive, "--name", "back")
	}
	over := api.SnapshotRequest{Name: "more", DiskOnly: true, OverQuota: true}
	_, err := operator.Client().AsTenant("web").Snapshot(t.Context(), "a", over)
	rig.Must(t, err)
	asToken := base64.StdEncoding.EncodeToString([]byte(`{"token": "t", "tenant": "web"}`))
	expectIn(h, h.Output(h.Tool(rig.Need(t, "curl"), "-sS", "--unix-socket", filepath.Join(operator.Home, "daemon.sock"), "-H", "Sbx-Principal: "+asToken,
		"--json", `{"over_quota": true}`, "http://sbx/v1/workspaces/a/snapshots")), "may not go over the quota")
	h.Sbx("rename", "a", "kept")
	h.Sbx("pause", "b")
	if r := h.Try("stop", "b"); r.Code != 0 || strings.Contains(r.Stderr, "could not be woken") {
		t.Errorf("a stop over the quota: %s", r)
	}
	h.Sbx("ttl", "b", "--ttl", "1s", "--on-expire", "delete")
	h.Eventually("b expires into a snapshot", func() bool { return h.States() == "kept=running" })
	h.Sbx("pause", "kept")
	h.Expect("kept", "stat -c %s file", "20971520")
}

func TestAQuotaCountsBuildsCheckpointsAndRescues(t *testing.T) {
	rig.Long(t)
	operator := rig.New(t)
	h := tenantWith(operator, "--max-cpus", "1", "--max-memory", "512M", "--max-disk", "100M")
	build := smallest(buildArgs(t, "t", "FROM base\nRUN touch /tmp/built\n")...)
	h.Refused(1, "the template t needs", build...)
	operator.Sbx("tenant", "set", "web", "--max-disk", "8G")
	h.Sbx(build...)
	if seen := rig.JSON[api.Tenant](operator, "tenant", "info", "web").Used; seen.DiskBytes == 0 || seen != usedBy(h) {
		t.Errorf("of a tenant with only a template, the operator sees %+v", seen)
	}

	// The guest that builds a project's image takes the place of its workspace, and its size.
	repo := h.Repo("project", map[string]string{".devcontainer/devcontainer.json": `{"build": {"dockerfile": "Dockerfile"}}`, ".devcontainer/Dockerfile": "FROM base\nRUN touch /var/tmp/project\n"})
	h.Sbx(smallest("create", "a", "--repo", repo)...)
	h.Sh("a", "test -e /var/tmp/project; head -c 20M /dev/urandom >~/file")
	h.Sbx("pause", "a")
	h.Sbx(smallest("create", "r", "--rescue", "a")...)
	if r := h.Try("exec", "r", "--user", "root", "--", "sh", "-c", "find /rescue -name file -size 20M | grep -q . && ! head -c 900M /dev/zero >/rescue/fill"); r.Code != 0 {
		t.Errorf("the copy is not there, or can be filled without end: %s", r)
	}
	h.Sbx("rm", "--force", "r")

	operator.Sbx("tenant", "set", "web", "--max-disk", "1G")
	h.Sbx("resume", "a")
	h.Sbx("ttl", "a", "--checkpoint-every", "1s")
	h.Eventually("a checkpoint is refused", func() bool { return strings.Contains(h.Sbx("info", "a"), "the quota is 1G of disk") })
	// The search for unsaved work boots a copy, for which there is no room in the quota.
	h.Sbx("stop", "a")
	operator.Sbx("tenant", "set", "web", "--max-memory", "256M")
	h.Sbx("rm", "a")
}

func TestThePoolAndPreviewsAreHeldToAQuota(t *testing.T) {
	rig.Long(t)
	h := rig.New(t, "SBX_POOL=1")
	h.Sbx("create", "a")
	fillPool(h, 1)
	rig.Must(t, quota.Write(layout.Home(h.Home), api.Quota{Max: api.Resources{CPUs: h.Info("a").CPUs}}))
	h.Refused(1, "and the quota is", "create", "b")
	h.Sbx("pause", "a")
	h.Sbx("create", "b")
	page := h.Output(h.Tool(rig.Need(t, "curl"), "-sSL", "--noproxy", "*", "--cookie", "", h.Sbx("url", "a", "8080")))
	expectIn(h, page, "starting a needs")
	rig.Equal(t, "states", h.States(), "a=paused b=running")
	// A spare costs from when it is assigned.
	account := usageOf(h, "--by", "workspace")
	expectMetered(t, "seconds", groupsOf(account)["b"].VCPUSeconds/float64(h.Info("b").CPUs), account.Until.Sub(lastStart(h, "b")).Seconds(), busyHost)
}

func TestTheEgressCeiling(t *testing.T) {
	world := outside.Enter(t, map[string]string{"both.test": "203.0.113.1", "own.test": "203.0.113.2", "ceiling.test": "203.0.113.3"})
	if world == nil {
		return
	}
	outside.Serve(t, world.Listen(":80"), nil, func(http.ResponseWriter, *http.Request) {})
	go serveEcho(world.Listen(":7"))
	operator := rig.New(t)
	h := tenantWith(operator, "--allow", "both.test,ceiling.test")
	h.Sbx(smallest("create", "box", "--allow", "both.test,own.test", "--on-start", "curl -fs http://own.test && touch /tmp/leaked; true")...)
	expectReach(h, "box", []string{"get http://both.test"}, []string{"get http://own.test", "get http://ceiling.test", "tcp 203.0.113.2 7", "test -e /tmp/leaked"})
	h.Sbx("egress", "box", "--egress", "open")
	expectReach(h, "box", []string{"get http://ceiling.test"}, []string{"get http://own.test", "get -x http://198.19.255.1:3128 http://own.test"})
	expectIn(h, h.Sbx("egress", "box"), "allow both.test,ceiling.test", "by the tenant's egress ceiling")
	if world.Asked("own.test") {
		// The policy's own names are looked up on the host, but nothing that the guest made up may be.
		expectReach(h, "box", nil, []string{"dns secret.own.test"})
		rig.Equal(t, "a lookup above the ceiling went out", world.Asked("secret"), false)
	}

	// A new ceiling ends the connections that it does not allow.
	held := h.Start(h.Command("exec", "box", "--", "bash", "-c", `exec 3<>/dev/tcp/both.test/7; printf '\1\n' >&3; read -r <&3; touch /tmp/open; read -r <&3`))
	h.Eventually("the connection is open", func() bool { return h.Try("exec", "box", "--", "test", "-e", "/tmp/open").Code == 0 })
	operator.Sbx("tenant", "set", "web", "--allow", "own.test")
	expectReach(h, "box", []string{"get http://own.test"}, []string{"get http://both.test"})
	rig.Equal(t, "how the connection's reader ended", held().Code, 1)

	if rig.Effort(false, true) {
		h.Sbx(smallest(buildArgs(t, "t", "FROM base\nRUN curl -fsS http://own.test && ! curl -fsS http://both.test\n")...)...)
		h.Sbx("pause", "box")
		operator.Sbx("tenant", "set", "web", "--no-ceiling", "--egress", "none")
		expectReach(h, "box", nil, []string{"get http://own.test"})
	}
}
