package e2e

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// inUse is how much memory the heap of a lived-in workspace has, beside its database and its server.
const inUse = 2 << 30

// heapServer stands for a language server: it fills the memory, and changes the next 10 MB of it at each request.
const heapServer = `const { randomFillSync } = require('crypto');
const heap = Array.from({ length: 128 }, () => randomFillSync(Buffer.allocUnsafeSlow(2 ** 24)));
let next = 0;
require('http').createServer((_, res) => res.end(String(randomFillSync(heap[next++ % 128], 0, 1e7).length))).listen(8081);
`

// moveIn makes a workspace with a checkout, PostgreSQL, a web server and 2 GiB in use.
func moveIn(h *rig.Host, name string) {
	project := bank()
	project["heap.js"] = heapServer
	h.Sbx("create", name, "--template", buildLivedIn(h), "--repo", h.Repo("bank", project), "--memory", "4G")
	h.Sh(name, `/usr/lib/postgresql/*/bin/pg_ctl -t 600 -D ~/db -l ~/db.log start; for f in server heap; do setsid node $f.js >/tmp/$f.log 2>&1 & done`)
	awaitInGuest(h, name, "curl -fs localhost:8080/open && curl -fs localhost:8081", "cat /tmp/*.log")
}

// readOnce times a pass over as much memory on the host, on every CPU up to four, as a capture has.
func readOnce() func(*rig.Samples) {
	words := make([]uint64, inUse/8)
	for i := range words {
		words[i] = uint64(i)
	}
	var total atomic.Uint64
	return func(s *rig.Samples) {
		settled(s, func() {
			var all sync.WaitGroup
			for part := range slices.Chunk(words, len(words)/min(runtime.NumCPU(), 4)) {
				all.Go(func() {
					var sum uint64
					for i := 0; i < len(part); i += 8 {
						sum += part[i] // One word fetches its whole cache line.
					}
					total.Add(sum)
				})
			}
			all.Wait()
		})
	}
}

// BenchmarkLivedIn times each operation through the CLI, on an idle workspace and on
// a lived-in one that has changed 10 MB, until a first command in the guest has finished.
func BenchmarkLivedIn(b *testing.B) {
	eachDriver(b, func(d driven) {
		if d.Info("parent").Isolation == "emulated-microvm" {
			d.T.Skip("NOT MEASURED: under emulation")
		}
		moveIn(d.Host, "home")
		read := readOnce()
		var reads, first rig.Samples
		firstFreeze := freezes(d, "home", 1, func() {}, &first)
		type side struct {
			name, parent                                                               string
			change                                                                     func(name string)
			fork, forkOfFork, snapshot, diskOnly, fromSnapshot, pause, resume, hundred rig.Samples
			added                                                                      []int64
		}
		idle := &side{name: "idle", parent: "parent", change: func(string) {}}
		lived := &side{name: "lived-in", parent: "home", change: func(name string) { d.Sh(name, "curl -fs localhost:8081 'localhost:8080/move?to=0&sum=1'") }}
		used := func() int64 { return rig.JSON[api.Usage](d.Host, "df").StateBytes }
		run := func(args ...string) func() { return func() { d.Sbx("exec", d.Sbx(args...), "--", "true") } }
		for range rig.Rounds(10) {
			read(&reads)
			for _, s := range []*side{idle, lived} {
				// A restore goes on reading pages after the first command, which would slow whatever came next.
				rest := func() { d.awaitRest(); s.change(s.parent) }
				rest()
				before := used()
				settled(&s.fork, run("fork", s.parent, "child"))
				s.added = append(s.added, used()-before)
				d.awaitRest()
				s.change("child")
				settled(&s.forkOfFork, run("fork", "child", "grandchild"))
				d.Sbx("rm", "--force", "child", "grandchild")
				rest()
				var paused []string
				settled(&s.hundred, func() { paused = strings.Fields(d.Sbx("fork", s.parent, "--paused", "--count", "100")) })
				d.Sbx(append([]string{"rm", "--force"}, paused...)...)
				rest()
				settled(&s.snapshot, func() { d.Sbx("snapshot", s.parent, "kept") })
				settled(&s.fromSnapshot, run("create", "new", "--from", "kept"))
				d.Sbx("rm", "--force", "new")
				rest()
				settled(&s.diskOnly, func() { d.Sbx("snapshot", s.parent, "files", "--disk-only") })
				d.Sbx("snapshot", "rm", "kept", "files")
				rest()
				settled(&s.pause, func() { d.Sbx("pause", s.parent) })
				settled(&s.resume, func() { d.Sbx("exec", s.parent, "--", "true") })
			}
		}
		d.awaitRest()
		d.Report("read 2 GiB", reads, nil)
		for _, s := range []*side{idle, lived} {
			d.Report(s.name+" fork", s.fork, idle.fork)
			d.Figure(s.name+" fork adds", float64(slices.Sorted(slices.Values(s.added))[len(s.added)/2])/1e6, "MB")
			d.Report(s.name+" fork of a fork", s.forkOfFork, idle.fork)
			d.Report(s.name+" 100 paused forks", s.hundred, s.fork)
			d.Report(s.name+" snapshot", s.snapshot, idle.fork)
			d.Report(s.name+" disk-only snapshot", s.diskOnly, idle.fork)
			d.Report(s.name+" create from a snapshot", s.fromSnapshot, idle.fromSnapshot)
			d.Report(s.name+" pause", s.pause, idle.fork)
			d.Report(s.name+" resume", s.resume, idle.resume)
			d.Report(s.name+" freeze", freezes(d, s.parent, rig.Rounds(10), func() { s.change(s.parent) }, new(rig.Samples)), reads)
		}
		d.Report("lived-in first snapshot", first, nil)
		d.Report("lived-in first freeze", firstFreeze, reads)

		before := privateBytes(d.Host)
		d.Sbx("fork", "home", "--count", "2")
		d.awaitRest()
		d.Figure("lived-in memory of a running fork", float64(privateBytes(d.Host)-before)/2/1e6, "MB")
	})
}

// BenchmarkGenerations forks a fork, again and again, with 10 MB of 200 changed in each.
func BenchmarkGenerations(b *testing.B) {
	eachDriver(b, func(d driven) {
		if d.Info("parent").Isolation == "emulated-microvm" {
			d.T.Skip("NOT MEASURED: under emulation")
		}
		d.Sh("parent", "head -c 200M /dev/urandom >/dev/shm/heap")
		var forks rig.Samples
		for name, n := "parent", 1; n <= 500; n++ {
			d.Sh(name, fmt.Sprintf("dd if=/dev/urandom of=/dev/shm/heap bs=1M count=10 seek=%d conv=notrunc status=none; echo %d >>history", n*n%190, n))
			child := fmt.Sprint("g", n)
			forks.Time(func() { d.fork(name, child) })
			d.Sbx("rm", "--force", name)
			if name = child; n == 10 || n == 500 {
				d.Report(fmt.Sprint("the ten forks up to generation ", n), forks[n-10:], forks[:10])
				d.Figure(fmt.Sprint("the state directory at generation ", n), float64(rig.JSON[api.Usage](d.Host, "df").StateBytes)/1e6, "MB")
			}
		}
	})
}

// awaitRest waits until the daemon, the supervisors and the runtimes use less than a fifth of a core.
func (d driven) awaitRest() {
	const over = 200 * time.Millisecond
	d.Eventually("the workspaces are at rest", func() bool { return hostCPU(d.Host, over) < 0.2 })
}
