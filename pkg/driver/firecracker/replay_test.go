package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"sbx/internal/base/link"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker/internal/standin"
	"sbx/pkg/driver/internal/jail"
	"sbx/pkg/driver/internal/microvm"
)

// An absentVMM is a process whose answers come from elsewhere.
type absentVMM struct {
	http.RoundTripper
	root string
	kill func()
	done chan struct{}
}

func (v absentVMM) Link() link.Link       { return nil }
func (v absentVMM) FUSE() *os.File        { return nil }
func (v absentVMM) Kill()                 { v.kill() }
func (v absentVMM) Done() <-chan struct{} { return v.done }
func (v absentVMM) Create(name string) (*os.File, error) {
	return os.Create(filepath.Join(v.root, name))
}

func TestDriverAgainstTheRecording(t *testing.T) {
	recorded := readRecording(t)
	t.Logf("NOT THE REAL FIRECRACKER: its answers are replayed from a run of %s", recorded.Runtime)
	version := standin.Build(t)
	t.Setenv("SBX_FIRECRACKER", version("1.16.1"))
	f := New(layout.Home(t.TempDir()), layout.Cache(t.TempDir())).(*firecracker)
	running := 0
	f.startVMM = func(_ context.Context, spec jail.Spec) (vmm, error) {
		for _, file := range spec.Files {
			if file.Access == jail.Write && file.Path != diskFile && file.Path != captureName {
				t.Errorf("Firecracker may write %s", file.Path)
			}
		}
		if slices.ContainsFunc(spec.Args, func(arg string) bool { return strings.Contains(arg, "seccomp") }) {
			t.Errorf("Firecracker's own filters are not used: %q", spec.Args)
		}
		running++
		done := make(chan struct{})
		return absentVMM{root: t.TempDir(), done: done, kill: sync.OnceFunc(func() { running--; close(done) })}, nil
	}
	first := layout.Machine(t.TempDir())
	must(t, os.Mkdir(first.Disk(), 0o700))
	for _, name := range []string{microvm.KernelFile, microvm.BootModulesFile, microvm.RootFile, microvm.ModulesFile, diskFile} {
		must(t, os.WriteFile(filepath.Join(first.Disk(), name), []byte(name), 0o600))
	}

	left, saves := recorded.Exchanges, 0
	o := tour{t: t, driver: f, await: func(driver.Machine) {}}
	o.answer = func(_ vmm, spec jail.Spec, r *http.Request) (*http.Response, error) {
		got := describe(t, r)
		if len(left) == 0 || got.Request != left[0].Request || !reflect.DeepEqual(got.Body, left[0].Body) {
			t.Fatalf("the driver sent %+v, and the recording has %+v", got, left[:min(1, len(left))])
		}
		e := left[0]
		left = left[1:]
		for _, field := range []string{"kernel_image_path", "path_on_host", "snapshot_path", "mem_file_path"} {
			if path, ok := e.Body[field].(string); ok {
				if _, err := os.Stat(sourceOf(spec, path)); err != nil {
					t.Errorf("%s names %s, which is not in the jail", e.Request, path)
				}
			}
		}
		// Each save adds a digit, as a real one adds the pages that changed.
		if path, ok := e.Body["mem_file_path"].(string); ok && e.Status == http.StatusNoContent {
			saves++
			ram, err := os.OpenFile(sourceOf(spec, path), os.O_WRONLY|os.O_APPEND, 0)
			must(t, err)
			_, err = fmt.Fprint(ram, saves)
			must(t, errors.Join(err, ram.Close()))
		}
		return &http.Response{StatusCode: e.Status, Body: io.NopCloser(strings.NewReader(e.Answer))}, nil
	}
	captures := o.take(first)
	if len(left) > 0 || running != 0 {
		t.Errorf("%d requests were not sent, and %d processes are left", len(left), running)
	}
	var memories []string
	for _, c := range captures {
		ram, err := os.ReadFile(filepath.Join(c.Memory(), ramFile))
		must(t, err)
		memories = append(memories, string(ram))
		if disk, _ := os.ReadFile(filepath.Join(c.Disk(), diskFile)); string(disk) != diskFile {
			t.Errorf("a capture's disk holds %q", disk)
		}
	}
	// The fourth follows a failure, so it is whole and builds on nothing.
	if want := []string{"1", "12", "123", "4", "45"}; !slices.Equal(memories, want) {
		t.Errorf("the captures hold %q, want %q", memories, want)
	}

	t.Run("memory that no version here can load", func(t *testing.T) {
		t.Setenv("SBX_FIRECRACKER", version("1.17.0"))
		must(t, os.RemoveAll(f.programs.Kept))
		_, err := o.start(first, first.Memory())
		if !errors.Is(err, driver.ErrMemoryUnusable) || !strings.Contains(err.Error(), "Firecracker 1.16.1 saved it, this host has 1.17.0") {
			t.Errorf("Start gave %v", err)
		}
	})
}

func TestImpossibleShapesAreRefused(t *testing.T) {
	d := New(layout.Home(t.TempDir()), layout.Cache(t.TempDir()))
	for _, shape := range []driver.Shape{{CPUs: 33, MemoryBytes: 512 * mib}, {CPUs: 1, MemoryBytes: 512*mib + 1}} {
		if _, err := d.Start(t.Context(), driver.Spec{Shape: shape}); !problem.Is(err, problem.Invalid) {
			t.Errorf("%+v gave %v", shape, err)
		}
	}
}
