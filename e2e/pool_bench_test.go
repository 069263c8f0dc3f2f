package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// BenchmarkPool puts a create from the warm pool, and a command, beside runc on the same files.
func BenchmarkPool(b *testing.B) {
	eachDriver(b, func(d driven) {
		runc := newBundle(d.Host).runc()
		once := runc.describe("/bin/true")
		runc.idle("running")
		d.Sbx("rm", d.Sbx("create"))
		var run, create, runcExec, exec, execCLI, fork, burst rig.Samples
		full := func() {
			d.Eventually("the pool is full", func() bool { return spares(d.Host) == 2 })
			time.Sleep(time.Second) // for its guests to come to rest
		}
		for range rig.Rounds(30) {
			full()
			settled(&run, func() { runc.do("run", "--bundle", once, "once") })
			settled(&runcExec, func() { runc.do("exec", "running", "/bin/true") })
			settled(&exec, func() { d.run("parent") })
			settled(&execCLI, func() { rig.Must(d.T, d.Command("exec", "parent", "--", "/bin/true").Run()) })
			settled(&fork, func() { d.fork("parent", "child") })
			d.Sbx("rm", "--force", "child")
			settled(&create, func() { d.create(api.CreateRequest{Name: "new"}) })
			d.Sbx("rm", "new")
		}
		full()
		for i := range 20 {
			burst.Time(func() { d.create(api.CreateRequest{Name: fmt.Sprint("burst-", i)}) })
		}
		d.Sbx("snapshot", "parent", "kept")
		typed := func(args ...string) (times rig.Samples) {
			d.Sbx("daemon", "stop") // which empties the pool
			for round := range 3 + rig.Rounds(30) {
				if round >= 3 {
					full()
				}
				times.Time(func() { d.Sbx("exec", d.Sbx(append([]string{"create"}, args...)...), "--", "true") })
				d.Sbx("rm", "--force", args[0])
			}
			return times[3:]
		}
		d.Sbx(append([]string{"rm", "--force"}, strings.Fields(d.Sbx("ls", "-q"))...)...)
		d.Report("runc run (baseline)", run, nil)
		d.Report("create with the CLI", typed("new"), run)
		d.Report("the same from a snapshot", typed("new", "--from", "kept"), run)
		d.Report("the same from a repository", typed("new", "--repo", d.Repo("app", map[string]string{"file": "text"})), run)
		d.Report("create from the pool", create, run)
		d.Report("20 creates in a row, which empty the pool", burst, run)
		d.Report("an idle fork with the CLI", fork, run)
		d.Report("runc exec (baseline)", runcExec, nil)
		d.Report("exec through the API", exec, runcExec)
		d.Report("exec with the CLI", execCLI, runcExec)
	}, "SBX_POOL=2")
}
