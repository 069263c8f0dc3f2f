package firecracker

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/conformance"
	"sbx/pkg/driver/internal/jail"
	"sbx/pkg/network"
)

const recordingFile = "testdata/exchanges.json"

// A recording is all that was said to real Firecracker processes in one tour.
type recording struct {
	Runtime   string     `json:"runtime"`
	Exchanges []exchange `json:"exchanges"`
}

type exchange struct {
	Request string         `json:"request"`
	Body    map[string]any `json:"body"`
	Status  int            `json:"status"`
	Answer  string         `json:"answer,omitempty"`
}

func readRecording(t *testing.T) (r recording) {
	data, err := os.ReadFile(recordingFile)
	must(t, errors.Join(err, json.Unmarshal(data, &r)))
	return r
}

func describe(t *testing.T, r *http.Request) exchange {
	e := exchange{Request: r.Method + " " + r.URL.Path}
	body, err := r.GetBody()
	must(t, err)
	must(t, json.NewDecoder(body).Decode(&e.Body))
	// The rest of the line depends on how the test was linked.
	if args, ok := e.Body["boot_args"].(string); ok && strings.Contains(args, kernelArgs) {
		e.Body["boot_args"] = "... " + kernelArgs + " ..."
	}
	return e
}

// A tour takes the driver through every request that it makes, and through
// the refusals that it tells apart, as on a host without FUSE.
type tour struct {
	t      *testing.T
	driver *firecracker
	// await returns once a guest that was told to run does.
	await func(driver.Machine)
	// answer gets Firecracker's response.
	answer func(vmm, jail.Spec, *http.Request) (*http.Response, error)
	// unwritable makes the next capture's memory file so.
	unwritable bool
}

type overheard struct {
	vmm
	tour *tour
	spec jail.Spec
}

func (o overheard) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path == "/snapshot/create" && o.tour.unwritable {
		o.tour.unwritable = false
		must(o.tour.t, os.Chmod(sourceOf(o.spec, captureName+"/"+ramFile), 0))
	}
	return o.tour.answer(o.vmm, o.spec, r)
}

// sourceOf gives the host's name of a path in a jail, or nothing.
func sourceOf(spec jail.Spec, path string) string {
	for _, f := range spec.Files {
		if rest, ok := strings.CutPrefix(path+"/", f.Path+"/"); ok {
			return filepath.Join(f.Source, rest)
		}
	}
	return ""
}

func tourShape() driver.Shape {
	return driver.Shape{CPUs: 1, MemoryBytes: 256 * mib, DiskBytes: 2 << 30}
}

func (o *tour) start(dir layout.Machine, memory string) (driver.Machine, error) {
	m, err := o.driver.Start(o.t.Context(), driver.Spec{
		Shape: tourShape(), Disk: dir.Disk(), Memory: memory, Run: o.t.TempDir(),
		AgentKey: make([]byte, ed25519.PublicKeySize), Console: o.t.Output(),
	})
	if err == nil {
		o.t.Cleanup(m.Kill)
	}
	return m, err
}

func (o *tour) run(dir layout.Machine, memory string) driver.Machine {
	m, err := o.start(dir, memory)
	must(o.t, err)
	must(o.t, m.Run(o.t.Context()))
	o.await(m)
	return m
}

// take returns the captures that it made, the oldest first.
func (o *tour) take(first layout.Machine) (captures []layout.Machine) {
	t, startVMM := o.t, o.driver.startVMM
	o.driver.startVMM = func(ctx context.Context, spec jail.Spec) (vmm, error) {
		if slices.ContainsFunc(spec.Files, func(f jail.File) bool { return f.Access == jail.Served }) {
			return nil, jail.ErrNoFUSE
		}
		v, err := startVMM(ctx, spec)
		if err != nil {
			return nil, err
		}
		return overheard{v, o, spec}, nil
	}
	snapshot := func(m driver.Machine) (layout.Machine, error) {
		dir := layout.Machine(t.TempDir())
		err := m.Snapshot(t.Context(), dir.Disk(), dir.Memory())
		if err == nil {
			captures = append(captures, dir)
		}
		return dir, err
	}

	m := o.run(first, "")
	_, err := snapshot(m)
	must(t, err)
	must(t, m.Suspend(t.Context(), first.Memory()))
	m.Kill()
	captures = append(captures, first)

	m = o.run(first, first.Memory())
	_, err = snapshot(m)
	must(t, err)
	o.unwritable = true
	if _, err := snapshot(m); !errors.Is(err, os.ErrPermission) {
		t.Fatalf("a capture into an unwritable file gave %v", err)
	}
	whole, err := snapshot(m)
	must(t, err)
	last, err := snapshot(m)
	must(t, err)
	m.Kill()
	o.run(last, last.Memory()).Kill()

	state := filepath.Join(whole.Memory(), stateFile)
	must(t, os.Chmod(state, 0))
	if _, err := o.start(whole, whole.Memory()); err == nil || errors.Is(err, driver.ErrMemoryUnusable) {
		t.Errorf("memory that is only unreadable for now gave %v", err)
	}
	must(t, errors.Join(os.Chmod(state, 0o600), os.WriteFile(state, []byte("not a snapshot"), 0o600)))
	if _, err := o.start(whole, whole.Memory()); !errors.Is(err, driver.ErrMemoryUnusable) {
		t.Errorf("a damaged state file gave %v", err)
	}
	return captures
}

// With $SBX_TEST_RECORD this makes the recording, and otherwise checks it.
func TestRealExchanges(t *testing.T) {
	config := onRealFirecracker(t, 0)
	config.Shape = tourShape()
	b := conformance.NewBench(t, config)
	runtime, err := b.Driver.Probe(t.Context())
	must(t, err)
	heard := recording{Runtime: runtime.Version}
	o := tour{t: t, driver: b.Driver.(*firecracker), await: func(m driver.Machine) { awaitAgent(t, m) }}
	o.answer = func(v vmm, _ jail.Spec, r *http.Request) (*http.Response, error) {
		e := describe(t, r)
		response, err := v.RoundTrip(r)
		must(t, err)
		answer, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		response.Body = io.NopCloser(bytes.NewReader(answer))
		e.Status, e.Answer = response.StatusCode, string(answer)
		heard.Exchanges = append(heard.Exchanges, e)
		return response, nil
	}
	o.take(b.NewMachine(t))

	text, err := json.MarshalIndent(heard, "", "  ")
	must(t, err)
	switch recorded := readRecording(t); {
	case os.Getenv("SBX_TEST_RECORD") != "":
		must(t, os.WriteFile(recordingFile, append(text, '\n'), 0o644))
	case recorded.Runtime != heard.Runtime:
		t.Logf("the recording is of %s, so it was not compared", recorded.Runtime)
	case !reflect.DeepEqual(heard, recorded):
		t.Errorf("%s is out of date; SBX_TEST_RECORD=1 renews it. This run had:\n%s", recordingFile, text)
	}
}

func awaitAgent(t *testing.T, m driver.Machine) {
	stack, err := network.New(m.Link(), network.Config{})
	must(t, err)
	t.Cleanup(func() { stack.Close() })
	ctx, cancel := timeouts.Within(t.Context(), time.Minute)
	defer cancel()
	go func() {
		<-m.Done()
		cancel()
	}()
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		if conn, err := stack.DialGuest(ctx, link.AgentPort); err == nil {
			conn.Close()
			return
		}
	}
	t.Fatal("the agent did not answer")
}
