package conformance

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"sbx/internal/base/image"
	"sbx/internal/base/link"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/agentclient"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/lock"
	"sbx/internal/sys/logfile"
	"sbx/internal/testkit/testcache"
	"sbx/pkg/driver"
	"sbx/pkg/network"
	"sbx/templates"
)

const stepLimit = 3 * time.Minute

// A Bench runs guests on one driver the way a supervisor does.
type Bench struct {
	Driver driver.Driver
	Shape  driver.Shape
	Home   layout.Home

	config Config
	image  *image.Image
	key    ed25519.PrivateKey
	made   int
}

// NewBench probes the driver and gets the default template. The state
// directory has a long path with a space and a comma in it.
func NewBench(t *testing.T, config Config) *Bench {
	t.Helper()
	home := layout.Home(filepath.Join(t.TempDir(), "state, "+strings.Repeat("long ", 20)+"path"))
	must(t, os.MkdirAll(home.Workspaces(), 0o700))
	cache := testcache.Dir(t)
	b := &Bench{Driver: config.New(home, cache), Shape: config.Shape, Home: home, config: config}
	if b.Shape == (driver.Shape{}) {
		b.Shape = driver.Shape{CPUs: min(2, runtime.NumCPU()), MemoryBytes: 512 << 20, DiskBytes: 2 << 30}
	}
	t.Cleanup(func() { b.Remove(t, layout.Machine(home)) })
	runtime, err := b.Driver.Probe(t.Context())
	if err != nil {
		t.Fatalf("the driver cannot run here: %v", err)
	}
	if runtime.Isolation == "" || runtime.Version == "" || runtime.Fingerprint == "" {
		t.Fatalf("Probe left something out: %+v", runtime)
	}
	t.Logf("running on %+v", runtime)
	b.image, err = templates.Get(t.Context(), cache, templates.Default)
	must(t, err)
	_, b.key, err = ed25519.GenerateKey(nil)
	must(t, err)
	return b
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func step(t *testing.T) context.Context {
	ctx, cancel := timeouts.Within(context.Background(), stepLimit)
	t.Cleanup(cancel)
	return ctx
}

// NewDir makes an empty machine directory.
func (b *Bench) NewDir(t *testing.T) layout.Machine {
	b.made++
	dir := b.Home.Workspace(fmt.Sprint("m", b.made)).Machine()
	must(t, os.MkdirAll(string(dir), 0o700))
	return dir
}

// NewMachine makes a machine that has never run.
func (b *Bench) NewMachine(t *testing.T) layout.Machine {
	dir := b.NewDir(t)
	must(t, b.Driver.NewDisk(step(t), dir.Disk(), b.image, b.Shape))
	return dir
}

// CloneDisk copies a machine without its memory.
func (b *Bench) CloneDisk(t *testing.T, src layout.Machine) layout.Machine {
	staged, dst := b.NewDir(t), b.NewDir(t)
	must(t, b.Driver.CloneDisk(step(t), src.Disk(), staged.Disk()))
	// Callers build a disk in one place and publish it in another.
	must(t, os.Rename(staged.Disk(), dst.Disk()))
	return dst
}

// Clone copies a machine with its memory.
func (b *Bench) Clone(t *testing.T, src layout.Machine) layout.Machine {
	dst := b.CloneDisk(t, src)
	must(t, durable.ShareDir(src.Memory(), dst.Memory()))
	return dst
}

// Remove deletes a machine as the daemon would.
func (b *Bench) Remove(t *testing.T, dir layout.Machine) {
	remove := os.RemoveAll
	if b.config.Remove != nil {
		remove = func(path string) error { return b.config.Remove(b.Driver, b.Home, path) }
	}
	must(t, remove(string(dir)))
}

// A Guest is a started machine.
type Guest struct {
	driver.Machine
	Dir layout.Machine

	bench *Bench
	t     *testing.T
	agent *agentclient.Client
}

func (g *Guest) workspace() layout.Workspace { return layout.Workspace(filepath.Dir(string(g.Dir))) }

// Load starts a machine, with its memory if it has any, and leaves it frozen.
func (b *Bench) Load(t *testing.T, dir layout.Machine) (*Guest, error) {
	g := &Guest{Dir: dir, bench: b, t: t}
	w := g.workspace()
	for _, leftover := range []string{w.Run(), dir.SpentMemory()} {
		must(t, os.RemoveAll(leftover))
	}
	must(t, os.Mkdir(w.Run(), 0o700))
	held, err := lock.Try(w.Lock())
	must(t, err)
	defer held.Close()
	spec := driver.Spec{
		Shape: b.Shape, Disk: dir.Disk(), Run: w.Run(), Lock: held,
		AgentKey: b.key.Public().(ed25519.PublicKey), Console: logfile.New(w.ConsoleLog()),
	}
	if _, err := os.Stat(dir.Memory()); err == nil {
		spec.Memory = dir.Memory()
	}
	t.Cleanup(func() {
		if console, _ := os.ReadFile(w.ConsoleLog()); t.Failed() {
			t.Logf("console of %s:\n%s", filepath.Base(string(w)), console)
		}
	})
	ctx, cancel := context.WithCancel(step(t))
	defer cancel() // it bounds the start alone
	if g.Machine, err = b.Driver.Start(ctx, spec); err != nil {
		return nil, err
	}
	t.Cleanup(g.Kill)
	return g, nil
}

// Start is Load, and then runs the guest and shakes hands with its agent.
func (b *Bench) Start(t *testing.T, dir layout.Machine) *Guest {
	t.Helper()
	g, err := b.Load(t, dir)
	must(t, err)
	stack, err := network.New(g.Link(), network.Config{})
	must(t, err)
	t.Cleanup(func() { stack.Close() })
	if _, err := os.Stat(dir.Memory()); err == nil {
		must(t, os.Rename(dir.Memory(), dir.SpentMemory()))
	}
	ctx := step(t)
	must(t, errors.Join(g.Run(ctx), os.RemoveAll(dir.SpentMemory())))
	conn, err := stack.DialGuest(ctx, link.AgentPort)
	for ; err != nil && ctx.Err() == nil; conn, err = stack.DialGuest(ctx, link.AgentPort) {
		select {
		case <-g.Done():
			t.Fatal("the runtime exited before the agent answered")
		case <-time.After(5 * time.Millisecond):
		}
	}
	must(t, err)
	g.agent, err = agentclient.Connect(ctx, conn, b.key)
	must(t, err)
	t.Cleanup(func() { g.agent.Close() })
	config := b.image.Config
	_, err = g.agent.Hello(ctx, agentproto.Hello{
		Hostname: filepath.Base(string(g.workspace())), MachineID: fmt.Sprintf("%032x", b.made),
		User: config.User, Workdir: config.Workdir, Env: config.Env,
	})
	must(t, err)
	return g
}

// Spawn starts a shell script.
func (g *Guest) Spawn(script string) *agentclient.Process {
	g.t.Helper()
	p, err := g.agent.Start(step(g.t), agentproto.Command{Argv: []string{"sh", "-ec", script}})
	must(g.t, err)
	return p
}

// Sh runs a shell script that must succeed, and gives its output without the last line end.
func (g *Guest) Sh(script string) string {
	g.t.Helper()
	p := g.Spawn(script)
	defer p.Close()
	defer time.AfterFunc(timeouts.Scale(stepLimit), g.Kill).Stop()
	p.Stdin.Close()
	var stdout, stderr bytes.Buffer
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = io.Copy(&stderr, p.Stderr) })
	_, _ = io.Copy(&stdout, p.Stdout)
	reading.Wait()
	if code, err := p.Wait(); code != 0 || err != nil {
		g.t.Fatalf("%s\nexit code %d, %v\n%s%s", script, code, err, &stdout, &stderr)
	}
	return strings.TrimSuffix(stdout.String(), "\n")
}

// Expect checks a script's output.
func (g *Guest) Expect(script, want string) {
	g.t.Helper()
	if got := g.Sh(script); got != want {
		g.t.Fatalf("%s\ngave %q, want %q", script, got, want)
	}
}

// Sync has the agent flush the guest's writes, as is done before each capture.
func (g *Guest) Sync() { must(g.t, g.agent.Sync(step(g.t))) }

// Capture takes a snapshot, without a sync.
func (g *Guest) Capture() layout.Machine {
	g.t.Helper()
	dir := g.bench.NewDir(g.t)
	must(g.t, g.Snapshot(step(g.t), dir.Disk(), dir.Memory()))
	return dir
}

// Pause saves the memory beside the disk, without a sync, and ends the runtime.
func (g *Guest) Pause() {
	g.t.Helper()
	must(g.t, g.Suspend(step(g.t), g.Dir.NextMemory()))
	must(g.t, os.Rename(g.Dir.NextMemory(), g.Dir.Memory()))
	g.Kill()
}
