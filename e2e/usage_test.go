package e2e

import (
	"encoding/csv"
	"errors"
	"io"
	"math"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/quota"
	"sbx/internal/testkit/tests3"
	"sbx/pkg/api"
)

func usageOf(h *rig.Host, args ...string) api.Account {
	return rig.JSON[api.Account](h, append([]string{"usage"}, args...)...)
}

func usageBetween(h *rig.Host, from, to time.Time, args ...string) api.Account {
	return usageOf(h, append(args, "--since", from.Format(time.RFC3339Nano), "--until", to.Format(time.RFC3339Nano))...)
}

func groupsOf(account api.Account) map[string]api.Consumption {
	groups := map[string]api.Consumption{}
	for _, row := range account.Rows {
		groups[row.Group] = row.Consumption
	}
	return groups
}

// lastStart is by the audit log, which the meter does not read.
func lastStart(h *rig.Host, name string) time.Time {
	for _, e := range slices.Backward(auditOf(h, name)) {
		if e.Kind == api.AuditResumed || e.Kind == api.AuditBooted {
			return e.Time
		}
	}
	h.T.Fatalf("%s has never run", name)
	return time.Time{}
}

func expectMetered(t *testing.T, what string, got, want, slack float64) {
	t.Helper()
	if t.Logf("%s: %v, and should be %v (%+.2f%%)", what, got, want, 100*(got/want-1)); math.Abs(got-want) > want/100+slack {
		t.Errorf("%s is off by more than 1%% and %v", what, slack)
	}
}

// storedMiB is the rate at which a label's value is being charged for storage, while nothing runs.
func storedMiB(h *rig.Host, team string) float64 {
	usageOf(h) // The account now has every operation.
	from := time.Now()
	to := usageOf(h).Until
	account := usageBetween(h, from, to, "--by", "label:team")
	rig.Equal(h.T, "vcpu_seconds asleep", account.VCPUSeconds, 0)
	return groupsOf(account)[team].StorageGiBHours / to.Sub(from).Hours() * 1024
}

// busyHost is how late a loaded host may run a supervisor, which is then killed before it can say that it still ran.
const busyHost = 0.5

func TestUsageSurvivesKillsAndCountsNothingTwice(t *testing.T) {
	h := rig.New(t)
	sink, port := outside.Loopback(t)
	outside.Serve(t, sink, nil, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	h.Sbx(smallest("create", "a", "--label", "team==red,\"1\"", "--host-port", port)...)
	began := lastStart(h, "a")
	h.Sh("a", "head -c 32M /dev/urandom >file; sync; curl -fsS --noproxy '*' -H Expect: -T file http://host.sbx.internal:"+port)
	h.Daemon().Signal(syscall.SIGKILL)
	h.Eventually("the daemon has gone", func() bool { return !slices.ContainsFunc(h.Processes(), rig.Process.IsDaemon) })
	h.Sbx("set", "a", "--label", "team=blue")
	h.Eventually("it has run under the new label", func() bool { return groupsOf(usageOf(h, "--by", "label:team"))["blue"].VCPUSeconds > busyHost })
	processes := h.ProcessesOf("a")
	processes[0].Signal(syscall.SIGKILL)
	killed := time.Now()
	h.Eventually("a has crashed", func() bool { return h.States() == "a=stopped" })

	first := usageOf(h, "--by", "label:team")
	expectMetered(t, "vcpu_seconds", first.VCPUSeconds, killed.Sub(began).Seconds(), busyHost)
	expectMetered(t, "memory_gib_seconds", first.MemoryGiBSeconds, first.VCPUSeconds/2, 0)
	teams := groupsOf(first)
	expectMetered(t, "egress_bytes", float64(teams[`=red,"1"`].EgressBytes), float64(32*units.MiB), 0)
	if blue := teams["blue"]; blue.VCPUSeconds == 0 || blue.EgressBytes != 0 {
		t.Errorf("the new label has %+v", blue)
	}

	// Sleep costs storage alone, and forks, snapshots and renames add next to nothing to it.
	stored := func() float64 { return storedMiB(h, "blue") }
	alone := stored()
	expectMetered(t, "MiB stored", alone, 32, 3) // The guest has written a little besides.
	h.Sbx("fork", "a", "--count", "3", "--paused")
	h.Sbx("snapshot", "a", "s")
	h.Sbx("rename", "a", "b")
	h.Sbx("rm", "b")
	h.Sbx("undelete", "b")
	expectMetered(t, "MiB stored with forks", stored(), alone, 0)
	h.Sbx("rm", "--force", "b", "a-1", "a-2", "a-3")
	expectMetered(t, "MiB stored by the snapshot alone", stored(), alone, 0)
	h.Sbx("snapshot", "rm", "s")
	rig.Equal(t, "MiB stored at the end", stored(), 0)

	rig.Equal(t, "vcpu_seconds of a removed workspace", groupsOf(usageOf(h, "--by", "workspace"))["a"].VCPUSeconds, first.VCPUSeconds)
	records, err := csv.NewReader(strings.NewReader(h.Sbx("usage", "--by", "label:team", "--csv"))).ReadAll()
	rig.Must(t, err)
	rig.Equal(t, "the label in CSV", records[1][1], `'=red,"1"`)
	h.Refused(2, "cannot be divided", "usage", "--by", "team")
	h.Refused(2, "--until", "usage", "--until", "soon")
}

func TestATenantSeesOnlyItsOwnUsage(t *testing.T) {
	operator := rig.New(t)
	h := tenantWith(operator)
	operator.Sbx(smallest("create", "ours")...)
	h.Sbx(smallest("create", "theirs", "--idle", "1s")...)
	// The pause comes with no daemon to see it.
	operator.Sbx("rm", "--force", "ours")
	operator.Sbx("daemon", "stop")
	h.Eventually("the supervisor pauses its guest", func() bool { return !slices.ContainsFunc(operator.Processes(), rig.Process.IsSupervisor) })
	events := auditOf(h, "theirs")
	paused := events[slices.IndexFunc(events, func(e api.AuditEvent) bool { return e.Kind == api.AuditPaused })].Time

	own := usageOf(h, "--by", "workspace")
	if len(own.Rows) != 1 || own.Rows[0].Tenant != "web" {
		t.Fatalf("the tenant sees %+v", own.Rows)
	}
	expectMetered(t, "vcpu_seconds", own.VCPUSeconds, paused.Sub(lastStart(h, "theirs")).Seconds(), busyHost)
	all := groupsOf(usageOf(operator, "--by", "workspace"))
	if all["ours"].VCPUSeconds == 0 || all["theirs"].VCPUSeconds != own.VCPUSeconds || usageOf(operator, "--tenant", "web").VCPUSeconds != own.VCPUSeconds {
		t.Errorf("the operator sees %+v", all)
	}
	h.Refused(1, "only its own", "usage", "--tenant", "other")
	operator.Refused(1, "no tenant", "usage", "--tenant", "other")

	metrics := func(header ...string) string {
		args := append([]string{"-fsS", "--unix-socket", filepath.Join(operator.Home, "daemon.sock"), "http://sbx/v1/metrics"}, header...)
		return operator.Output(operator.Tool(rig.Need(t, "curl"), args...))
	}
	expectIn(h, metrics(), `sbx_vcpu_seconds_total{tenant=""}`, `sbx_storage_gib_hours_total{tenant="web"}`)
	rig.Equal(t, "a tenant's counters of CPU", strings.Count(metrics("-H", "Sbx-Tenant: web"), "sbx_vcpu_seconds_total{"), 1)
}

func TestAnOffloadChangesNoChargeAndAnAdoptionMeetsTheQuota(t *testing.T) {
	rig.Long(t)
	server := tests3.New(t)
	h, _ := storeHost(t, server, "team")
	h.Sbx(smallest("create", "a", "--label", "team=red")...)
	h.Sh("a", "head -c 16M /dev/urandom >file")
	h.Sbx("pause", "a")
	h.Sbx("fork", "a", "b", "--paused")
	onDisk := storedMiB(h, "red")
	backup, err := h.Client().Backup(t.Context(), "a", api.BackupRequest{})
	rig.Must(t, err)
	for _, name := range []string{"a", "b"} {
		h.Sbx("offload", name)
		expectMetered(t, "MiB stored with "+name+" offloaded", storedMiB(h, "red"), onDisk, 0)
	}

	other, _ := storeHost(t, server, "team")
	c := other.Client()
	rig.Must(t, quota.Write(layout.Home(other.Home), api.Quota{Max: api.Resources{DiskBytes: units.GiB / 2}}))
	if _, err := c.Adopt(t.Context(), api.AdoptRequest{Address: backup.Address}); err == nil || !strings.Contains(err.Error(), "adopting a needs 1G of disk") {
		t.Errorf("an adoption over the quota gives %v", err)
	}
	_, err = c.Adopt(t.Context(), api.AdoptRequest{Address: backup.Address, Moved: true})
	rig.Must(t, err)
	expectMetered(t, "MiB stored on the other host", storedMiB(other, "red"), onDisk, 0)
}

func TestUsageSurvivesAPowerCut(t *testing.T) {
	rig.Long(t)
	dir, mountAgain := ownFileSystem(t, "ext4", "4G")
	h := rig.NewAt(t, filepath.Join(dir, "state"))
	h.Sbx(smallest("create", "short")...)
	h.Sbx("rm", "--force", "short")
	short := groupsOf(usageOf(h, "--by", "workspace"))["short"].VCPUSeconds
	h.Sbx(smallest("create", "long")...)
	began := lastStart(h, "long")
	h.Sh("long", "sleep 5")

	top, err := unix.Open(dir, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	rig.Must(t, err)
	const shutDown, noFlush = 0x8004587d, 2
	cut := time.Now()
	rig.Must(t, errors.Join(unix.IoctlSetPointerInt(top, shutDown, noFlush), unix.Close(top)))
	for _, p := range h.Processes() {
		p.Signal(syscall.SIGKILL)
	}
	h.Eventually("the file system is let go", func() bool { return syscall.Unmount(dir, 0) == nil })
	mountAgain()

	after := groupsOf(usageOf(h, "--by", "workspace"))
	rig.Equal(t, "vcpu_seconds of a short life", after["short"].VCPUSeconds, short)
	expectMetered(t, "vcpu_seconds", after["long"].VCPUSeconds, cut.Sub(began).Seconds(), 1+busyHost)
}
