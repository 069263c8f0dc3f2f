package e2e

import (
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// A driven host is used through the Go client, and so with no process to start.
type driven struct {
	*rig.Host
	c *client.Client
}

func drive(h *rig.Host) driven { return driven{h, h.Client()} }

func (d driven) run(name string) {
	if exit, err := d.c.Run(d.T.Context(), name, api.ExecRequest{Argv: api.Argv{"true"}}, client.Streams{}); err != nil || exit.Code != 0 {
		d.T.Error(name, exit, err)
	}
}

func (d driven) then(w api.Workspace, err error) {
	rig.Must(d.T, err)
	d.run(w.Name)
}

func (d driven) create(req api.CreateRequest) {
	req.Driver = d.driver()
	d.then(d.c.Create(d.T.Context(), req))
}

func (d driven) driver() (name string) {
	for _, entry := range d.Env {
		if value, found := strings.CutPrefix(entry, "SBX_DRIVER="); found {
			name = value
		}
	}
	return name
}

func (d driven) fork(args ...string) {
	var all sync.WaitGroup
	for child := range strings.FieldsSeq(d.Sbx(append([]string{"fork"}, args...)...)) {
		all.Go(func() {
			if r := d.Try("exec", child, "--", "true"); r.Code != 0 {
				d.T.Error(r)
			}
		})
	}
	all.Wait()
}

// eachDriver gives each driver that works here a host of its own.
func eachDriver(b *testing.B, measure func(d driven), env ...string) {
	for _, driver := range rig.Drivers(b) {
		b.Run(driver, func(b *testing.B) {
			h := rig.New(b, append(env, "SBX_DRIVER="+driver)...)
			h.Sbx("create", "parent")
			measure(drive(h))
		})
	}
}

// settled times do once what came before it, such as the freeing of memory, is over.
func settled(s *rig.Samples, do func()) {
	time.Sleep(100 * time.Millisecond)
	s.Time(do)
}

// BenchmarkLifecycle times each operation until the first guest command has finished. It
// launches the CLI for each step, as the bare side launches runsc. Rounds interleave them, so that noise hits all alike.
func BenchmarkLifecycle(b *testing.B) {
	eachDriver(b, func(d driven) {
		typed := func(verb, name string) {
			d.Sbx(verb, name)
			d.Sbx("exec", name, "--", "true")
		}
		var bare bareRuntime
		if d.driver() == "gvisor" {
			bare = newBundle(d.Host).runsc().bare()
		} else {
			bare = bareMicroVM(d.Host, d.Sbx("create", "bare"))
		}
		d.Sbx("create", "cold")
		var boot, capture, restore, both, create, resume, fork, forkTen, pause rig.Samples
		for round := range rig.Rounds(20) {
			d.Sbx("stop", "cold")
			settled(&boot, func() { typed("start", "cold") })
			bare(&capture, &restore)
			both = append(both, capture[round]+restore[round])
			settled(&create, func() { typed("create", "new") })
			settled(&pause, func() { d.Sbx("pause", "new") })
			settled(&resume, func() { typed("resume", "new") })
			settled(&fork, func() { d.fork("parent", "child") })
			d.Sbx("rm", "--force", "new", "child")
			if round%4 == 0 {
				settled(&forkTen, func() { d.fork("parent", "of-ten", "--count", "10") })
				d.Sbx(append([]string{"rm", "--force"}, slices.DeleteFunc(strings.Fields(d.Sbx("ls", "-q")), func(name string) bool { return !strings.HasPrefix(name, "of-ten") })...)...)
			}
		}
		d.Sbx("rm", "cold")
		d.Report("the bare runtime's restore (baseline)", restore, nil)
		d.Report("create with no pool", create, restore)
		d.Report("resume", resume, restore)
		d.Report("the bare runtime's capture and restore (baseline)", both, nil)
		d.Report("fork of a running workspace", fork, both)
		d.Report("fork --count 10, against one fork", forkTen, fork)
		d.Figure("each fork command", float64(strings.Count(d.Sbx("logs", "parent"), "msg=captured"))/float64(len(fork)+len(forkTen)), "captures")
		d.Report("the parent's freeze", freezes(d, "parent", rig.Rounds(10), func() {}, new(rig.Samples)), nil)
		d.Report("pause", pause, nil)
		d.Report("cold boot from disk (baseline)", boot, nil)
		d.Report("create, against a cold boot", create, boot)
		reportIdleForks(d.Host)
	})
}

// freezes gives the longest that the parent took to echo a byte during each of some snapshots, and adds their times to took.
func freezes(d driven, parent string, rounds int, before func(), took *rig.Samples) (longest rig.Samples) {
	in, toGuest := io.Pipe()
	fromGuest, out := io.Pipe()
	defer toGuest.Close()
	go func() {
		_, err := d.c.Run(d.T.Context(), parent, api.ExecRequest{Argv: api.Argv{"cat"}}, client.Streams{Stdin: in, Stdout: out})
		out.CloseWithError(err)
	}()
	echo := func() {
		_, err := toGuest.Write([]byte{0})
		if err == nil {
			_, err = fromGuest.Read([]byte{0})
		}
		rig.Must(d.T, err)
	}
	echo()
	for range rounds {
		before()
		done := make(chan error, 1)
		go func() {
			var err error
			took.Time(func() { _, err = d.c.Snapshot(d.T.Context(), parent, api.SnapshotRequest{Name: "frozen"}) })
			done <- err
		}()
		var echoes rig.Samples
		for len(done) == 0 {
			echoes.Time(echo)
			time.Sleep(time.Millisecond)
		}
		rig.Must(d.T, <-done)
		d.Sbx("snapshot", "rm", "frozen")
		longest = append(longest, slices.Max(echoes))
	}
	return longest
}

// reportIdleForks makes each fork by a command of its own, which is the dearer
// way: `--count` shares one capture among them.
func reportIdleForks(h *rig.Host) {
	const further = 8
	costs := func(forks int) (memory, disk int64) {
		for range forks {
			h.Sbx("exec", h.Sbx("fork", "parent"), "--", "true")
		}
		time.Sleep(10 * time.Second) // for the guests' journals to be written
		return privateBytes(h), rig.JSON[api.Usage](h, "df").StateBytes
	}
	memoryBefore, diskBefore := costs(1)
	memory, disk := costs(further)
	h.Figure("private memory of each further idle fork", float64(memory-memoryBefore)/further/1e6, "MB")
	h.Figure("disk of each further idle fork", float64(disk-diskBefore)/further/1e6, "MB")
}

func privateBytes(h *rig.Host) (total int64) {
	for _, p := range h.Processes() {
		total += p.PrivateBytes()
	}
	return total
}
