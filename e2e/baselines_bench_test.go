package e2e

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/base/link"
	"sbx/internal/proto/agentclient"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/testkit/testcache"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker"
	"sbx/pkg/driver/qemu"
	"sbx/pkg/network"
	"sbx/templates"
)

// A bundle is the default template's files, for runc and runsc to run programs in.
type bundle struct {
	*rig.Host
	root string
}

func newBundle(h *rig.Host) bundle {
	if os.Geteuid() != 0 {
		h.T.Skip("NOT MEASURED: the baselines need root, for chroot, runc and runsc")
	}
	img, err := templates.Get(h.T.Context(), testcache.Dir(h.T), templates.Default)
	rig.Must(h.T, err)
	b := bundle{h, filepath.Join(h.Dir, "root")}
	h.Output(h.Tool("sh", "-ec", `mkdir "$1"; tar -C "$1" -xf "$2"
		test -e "$1/dev/null" || mknod -m 666 "$1/dev/null" c 1 3; test -e "$1/dev/urandom" || mknod "$1/dev/urandom" c 1 9`, "sh", b.root, img.Tar))
	return b
}

// describe writes what `runc spec` does, with a writable root and no terminal, and gives its directory.
func (b bundle) describe(argv ...string) string {
	dir := b.T.TempDir()
	b.Output(b.Tool(rig.Need(b.T, "runc"), "spec", "--bundle", dir))
	path := filepath.Join(dir, "config.json")
	text, err := os.ReadFile(path)
	rig.Must(b.T, err)
	var spec map[string]any
	rig.Must(b.T, json.Unmarshal(text, &spec))
	spec["root"] = map[string]any{"path": b.root}
	process := spec["process"].(map[string]any)
	process["args"], process["terminal"] = argv, false
	text, err = json.Marshal(spec)
	rig.Must(b.T, err)
	rig.Must(b.T, os.WriteFile(path, text, 0o600))
	return dir
}

// An ociRuntime is runc or runsc, with its standing flags.
type ociRuntime struct {
	bundle
	argv []string
}

func (b bundle) runc() ociRuntime {
	return ociRuntime{b, []string{rig.Need(b.T, "runc"), "--root", filepath.Join(b.Dir, "runc-state")}}
}

// runsc is that of the gVisor that sbx has, with the fastest options under which it writes to the host's disk,
// as sbx does. So its root overlay, which it would throw away at the end, is off.
func (b bundle) runsc() ociRuntime {
	// It needs other modules than sbx does, and other versions of some.
	module := filepath.Join(b.Dir, "baseline")
	b.WriteFiles(module, map[string]string{"go.mod": "module baseline\ngo " + goCommand(b.T, "list", "-m", "-f", "{{.GoVersion}}") +
		"\nrequire " + goCommand(b.T, "list", "-m", "gvisor.dev/gvisor")})
	program, state := filepath.Join(b.Dir, "runsc"), filepath.Join(b.Dir, "runsc-state")
	// It runs several more programs, from a directory beside itself.
	sidecars := filepath.Join(b.Dir, "gvisor-bin")
	for path, source := range map[string]string{program: "runsc", filepath.Join(sidecars, "gvisor_sentry"): "runsc/cmd/sentry"} {
		goCommand(b.T, "build", "-C", module, "-mod=mod", "-o", path, "gvisor.dev/gvisor/"+source)
	}
	sources := filepath.Join(goCommand(b.T, "list", "-m", "-f", "{{.Dir}}", "gvisor.dev/gvisor"), "runsc")
	for name, source := range map[string]string{"gvisor-sentry-prewarmer": "prewarmer", "runsc-fd-parking": "fdparking", "gvisor-proc-umounter": "procumounter"} {
		b.Output(b.Tool(rig.Need(b.T, "gcc"), "-O2", "-static", "-nostdlib", "-ffreestanding", "-fno-stack-protector",
			"-o", filepath.Join(sidecars, name), filepath.Join(sources, source, source+".c")))
	}
	// With no network it leaves a namespace mounted.
	b.T.Cleanup(func() { _ = b.Tool("umount", filepath.Join(state, "null-netns")).Run() })
	return ociRuntime{b, []string{program, "--root", state, "--overlay2=none", "--network=none", "--ignore-cgroups"}}
}

func (r ociRuntime) command(args ...string) *exec.Cmd {
	return r.Tool(r.argv[0], append(r.argv[1:len(r.argv):len(r.argv)], args...)...)
}

// do gives the runtime no pipe, which a detached container would hold open.
func (r ociRuntime) do(args ...string) {
	if err := r.command(args...).Run(); err != nil {
		r.T.Fatalf("%s %s: %v", r.argv[0], args, err)
	}
}

// idle starts a container that does nothing, and gives its bundle.
func (r ociRuntime) idle(name string) string {
	dir := r.describe("sleep", "infinity")
	r.do("run", "--detach", "--bundle", dir, name)
	r.T.Cleanup(func() { r.do("delete", "--force", name) })
	return dir
}

func goCommand(b testing.TB, args ...string) string {
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := cmd.CombinedOutput()
	if err != nil {
		b.Fatalf("go %s: %v\n%s", args[0], err, out)
	}
	return strings.TrimSpace(string(out))
}

// A bareRuntime captures an idle guest with sbx out of the way, and restores
// the capture until a first command has finished. It adds the two times.
type bareRuntime func(capture, restore *rig.Samples)

func (r ociRuntime) bare() bareRuntime {
	dir := r.idle("parent")
	return func(capture, restore *rig.Samples) {
		image := r.T.TempDir()
		settled(capture, func() { r.do("checkpoint", "--leave-running", "--compression=none", "--image-path", image, "parent") })
		settled(restore, func() {
			r.do("restore", "--detach", "--background", "--bundle", dir, "--image-path", image, "child")
			r.do("exec", "child", "true")
		})
		r.do("delete", "--force", "child")
		rig.Must(r.T, os.RemoveAll(image))
	}
}

// bareMicroVM runs a driver in this process, with no daemon, supervisor or record.
// The guest is that of the workspace, which it takes over.
func bareMicroVM(h *rig.Host, workspace string) bareRuntime {
	h.Sbx("pause", workspace)
	ctx, dir := h.T.Context(), layout.Home(h.Home).Workspace(workspace).Machine()
	record, err := machine.Read(dir)
	rig.Must(h.T, err)
	memory, err := machine.ReadMemory(dir.Memory())
	rig.Must(h.T, err)
	d := map[string]driver.Driver{"qemu": qemu.New(), "firecracker": firecracker.New(layout.Home(h.Home), testcache.Dir(h.T))}[record.Driver]
	start := func(dir layout.Machine) (driver.Machine, func()) {
		m, err := d.Start(ctx, driver.Spec{Shape: record.Shape, Disk: dir.Disk(), Memory: dir.Memory(), Run: h.T.TempDir(), Console: io.Discard})
		rig.Must(h.T, err)
		stack, err := network.New(m.Link(), network.Config{})
		rig.Must(h.T, err)
		rig.Must(h.T, m.Run(ctx))
		conn, err := stack.DialGuest(ctx, link.AgentPort)
		rig.Must(h.T, err)
		agent, err := agentclient.Connect(ctx, conn, ed25519.NewKeyFromSeed(memory.AgentSeed))
		rig.Must(h.T, err)
		p, err := agent.Start(ctx, agentproto.Command{Argv: []string{"true"}})
		rig.Must(h.T, err)
		code, err := p.Wait()
		rig.Equal(h.T, "the first command", fmt.Sprint(code, err), "0 <nil>")
		return m, func() {
			m.Kill()
			stack.Close()
		}
	}
	parent, end := start(dir)
	h.T.Cleanup(end)
	return func(capture, restore *rig.Samples) {
		child := layout.Machine(h.T.TempDir())
		settled(capture, func() { rig.Must(h.T, parent.Snapshot(ctx, child.Disk(), child.Memory())) })
		var end func()
		settled(restore, func() { _, end = start(child) })
		end()
		rig.Must(h.T, os.RemoveAll(string(child)))
	}
}
