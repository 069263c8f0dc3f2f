package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testcache"
	"sbx/pkg/api"
	"sbx/pkg/client"
	"sbx/templates"
)

// inTurns has python/e2b_bench.py time one thing, and times the baseline after each of its rounds, so that
// both meet the same load. The first rounds are left out. If pooled, each of the others finds the pool full.
func inTurns(h *rig.Host, what string, pooled bool, warmUp, rounds int, baseline func() time.Duration) (sdk, base rig.Samples) {
	cmd := h.Tool(rig.Python(h.T, "python"), rig.Absolute(h.T, "python", "e2b_bench.py"), what)
	cmd.Stderr = os.Stderr
	ask, err := cmd.StdinPipe()
	rig.Must(h.T, err)
	defer ask.Close()
	answers, err := cmd.StdoutPipe()
	rig.Must(h.T, err)
	rig.Must(h.T, cmd.Start())
	for round := range warmUp + rounds {
		var seconds float64
		_, err := fmt.Fprintln(ask)
		rig.Must(h.T, err)
		_, err = fmt.Fscanln(answers, &seconds)
		rig.Must(h.T, err)
		if pooled && round >= warmUp-1 {
			h.Eventually("the pool is full", func() bool { return spares(h) == 2 })
		}
		sdk, base = append(sdk, time.Duration(seconds*float64(time.Second))), append(base, baseline())
	}
	rig.Must(h.T, errors.Join(ask.Close(), cmd.Wait()))
	return sdk[warmUp:], base[warmUp:]
}

func timing(do func()) func() time.Duration {
	return func() time.Duration {
		began := time.Now()
		do()
		return time.Since(began)
	}
}

// poolWarmUp is how many creates come before the pool has spares.
const poolWarmUp = 3

func BenchmarkE2B(b *testing.B) {
	if !outside.Alone(b, "base", "e2b-base") {
		return
	}
	h, rounds := rig.New(b, "SBX_POOL=2").WithE2B(), rig.Rounds(30)
	runc := newBundle(h).runc()
	bundle := runc.describe("true")
	once := timing(func() { runc.do("run", "--bundle", bundle, "once") })
	sdk, base := inTurns(h, "create", true, poolWarmUp, rounds, once)
	h.Report("create", sdk, base)
	sdk, base = inTurns(rig.New(b, "SBX_POOL=0").WithE2B(), "create", false, poolWarmUp, rounds, once)
	h.Report("create-with-no-pool", sdk, base)

	compare := func(row string, baseline func()) {
		sdk, base := inTurns(h, "command", false, poolWarmUp, rounds, timing(baseline))
		h.Report(row, sdk, base)
	}
	h.Sbx("create", "own", "--template", "e2b-base")
	c := h.Client()
	run := func(argv ...string) func() {
		return func() {
			_, err := c.Run(b.Context(), "own", api.ExecRequest{Argv: argv}, client.Streams{})
			rig.Must(b, err)
		}
	}
	// The SDK runs every command in a login shell.
	compare("command", run("/bin/bash", "-l", "-c", "true"))
	compare("command-against-no-shell", run("true"))

	data := make([]byte, 100_000_000)
	rand.Read(data)
	rig.Must(b, os.WriteFile(filepath.Join(h.Dir, "data"), data, 0o644))
	// On both sides, each round replaces a file.
	h.Sbx("cp", "data", "own:data")
	for _, way := range [][3]string{{"upload", "data", "own:data"}, {"download", "own:data", "data"}} {
		sdk, base := inTurns(h, way[0], false, 0, 5, timing(func() { h.Sbx("cp", way[1], way[2]) }))
		h.Rate(way[0], int64(len(data)), sdk, base)
	}
}

// BenchmarkE2BCrowd fails if any sandbox does.
func BenchmarkE2BCrowd(b *testing.B) {
	if outside.Alone(b, "e2b-base") {
		h := rig.New(b, "SBX_POOL=2").WithE2B()
		sdk, _ := inTurns(h, "crowd", false, 0, 1, timing(func() {}))
		h.Report("100-at-once", sdk, nil)
	}
}

// coldKernel starts the template's own kernel on the host, and times it up to the first cell's end.
const coldKernel = `
import time, jupyter_client.manager
began = time.perf_counter()
manager, kernel = jupyter_client.manager.start_new_kernel()
assert kernel.execute_interactive("import pandas; 1", output_hook=lambda _: None)["content"]["status"] == "ok"
print(time.perf_counter() - began)
manager.shutdown_kernel(now=True)`

func BenchmarkE2BInterpreter(b *testing.B) {
	const template = "code-interpreter-v1"
	if !outside.Alone(b, "e2b-base", template) {
		return
	}
	h, rounds := rig.New(b, "SBX_POOL=2").WithE2B(), rig.Rounds(10)
	img, err := templates.Get(b.Context(), testcache.Dir(b), template)
	rig.Must(b, err)
	h.Output(h.Tool("sh", "-ec", `mkdir root; tar -C root -xf "$1"; rm -f root/dev/null root/dev/urandom; mknod root/dev/null c 1 3; mknod root/dev/urandom c 1 9`, "sh", img.Tar))
	sdk, cold := inTurns(h, "cell", true, poolWarmUp, rounds, func() time.Duration {
		took, err := time.ParseDuration(h.Output(h.With("HOME=/root").Tool("chroot", "root", "/opt/venv/bin/python", "-c", coldKernel)) + "s")
		rig.Must(b, err)
		return took
	})
	h.Report("create-and-cell", sdk, cold)
}
