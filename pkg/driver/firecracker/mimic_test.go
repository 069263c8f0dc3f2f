package firecracker

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/jail"
	"sbx/pkg/driver/internal/microvm"
)

// A mimicHost runs testdata/mimic in a real jail, on real FUSE.
type mimicHost struct {
	*firecracker
	t      testing.TB
	dir    string
	shape  driver.Shape
	noFUSE bool
}

func newMimicHost(t testing.TB, shape driver.Shape) *mimicHost {
	err := jail.Probe(t.Context(), jail.Spec{Tap: true, Files: []jail.File{{Path: servedName, Access: jail.Served}}})
	if problem.Is(err, problem.Unavailable) {
		t.Skipf("NOT TESTED: %v; %s", err, problem.From(err).Hint)
	}
	must(t, err)
	t.Log("NOT THE REAL FIRECRACKER: a program mimics what that does with its files")
	program := filepath.Join(t.TempDir(), "firecracker")
	build := exec.Command("go", "build", "-o", program, "./testdata/mimic")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Setenv("SBX_FIRECRACKER", program)
	h := &mimicHost{firecracker: New(layout.Home(t.TempDir()), layout.Cache(t.TempDir())).(*firecracker), t: t, dir: t.TempDir(), shape: shape}
	h.startVMM = func(ctx context.Context, spec jail.Spec) (vmm, error) {
		for i, f := range spec.Files {
			if f.Source == "/"+kvmDevice {
				spec.Files[i].Source = os.DevNull
			}
			if f.Access == jail.Served && h.noFUSE {
				return nil, jail.ErrNoFUSE
			}
		}
		return startVMM(ctx, spec)
	}
	return h
}

func (h *mimicHost) newDir() layout.Machine {
	dir, err := os.MkdirTemp(h.dir, "")
	must(h.t, err)
	return layout.Machine(dir)
}

// A state is a machine directory, with what its guest should have.
type state struct {
	dir           layout.Machine
	memory, drive []byte
}

func (h *mimicHost) newMachine() state {
	s := state{h.newDir(), make([]byte, h.shape.MemoryBytes), make([]byte, min(h.shape.DiskBytes, 64*mib))}
	must(h.t, os.Mkdir(s.dir.Disk(), 0o700))
	for _, name := range []string{microvm.KernelFile, microvm.BootModulesFile, microvm.RootFile, microvm.ModulesFile, diskFile} {
		must(h.t, os.WriteFile(filepath.Join(s.dir.Disk(), name), nil, 0o600))
	}
	must(h.t, h.GrowDisk(h.t.Context(), s.dir.Disk(), h.shape.DiskBytes))
	return s
}

func (h *mimicHost) clone(s state) state {
	clone := state{h.newDir(), slices.Clone(s.memory), slices.Clone(s.drive)}
	must(h.t, errors.Join(h.CloneDisk(h.t.Context(), s.dir.Disk(), clone.dir.Disk()), durable.ShareDir(s.dir.Memory(), clone.dir.Memory())))
	return clone
}

type mimicGuest struct {
	*machine
	state
	host *mimicHost
}

func (h *mimicHost) start(s state) *mimicGuest {
	h.t.Helper()
	spec := driver.Spec{Shape: h.shape, Disk: s.dir.Disk(), Run: string(h.newDir()), AgentKey: make([]byte, ed25519.PublicKeySize), Console: io.Discard}
	if _, err := os.Stat(s.dir.Memory()); err == nil {
		spec.Memory = s.dir.Memory()
	}
	m, err := h.Start(h.t.Context(), spec)
	must(h.t, err)
	h.t.Cleanup(m.Kill)
	must(h.t, errors.Join(os.RemoveAll(s.dir.Memory()), m.Run(h.t.Context())))
	return &mimicGuest{m.(*machine), s, h}
}

func (g *mimicGuest) ask(what string, offset int, data []byte) (string, error) {
	body, err := json.Marshal(map[string]any{"Offset": offset, "Data": data})
	if err != nil {
		return "", err
	}
	response, err := (&http.Client{Transport: g.vmm}).Post("http://mimic/guest/"+what, "application/json", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		err = errors.New(string(answer))
	}
	return string(answer), err
}

// write takes "memory" or "drive".
func (g *mimicGuest) write(what string, offset int, data []byte) {
	copy(map[string][]byte{"memory": g.memory, "drive": g.drive}[what][offset:], data)
	_, err := g.ask(what, offset, data)
	must(g.host.t, err)
}

func (g *mimicGuest) check() {
	g.host.t.Helper()
	got, err := g.ask("sums", 0, nil)
	if want := fmt.Sprint(crc32.ChecksumIEEE(g.memory), crc32.ChecksumIEEE(g.drive)); got != want {
		g.host.t.Fatalf("its memory and its drive have the sums %s, want %s (%v)", got, want, err)
	}
}

func (g *mimicGuest) snapshot() state {
	g.host.t.Helper()
	s := state{g.host.newDir(), slices.Clone(g.memory), slices.Clone(g.drive)}
	must(g.host.t, g.Snapshot(g.host.t.Context(), s.dir.Disk(), s.dir.Memory()))
	return s
}

func (g *mimicGuest) pause() state {
	must(g.host.t, g.Suspend(g.host.t.Context(), g.dir.Memory()))
	g.Kill()
	return g.state
}
