package e2e

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testcache"
	"sbx/pkg/api"
	"sbx/pkg/client"
	"sbx/templates"
)

// throughSDK gives the times that python/e2b_bench.py took.
func throughSDK(h *rig.Host, what string, rounds int) (samples rig.Samples) {
	for seconds := range strings.FieldsSeq(h.Output(h.Tool(rig.Python(h.T, "python"), rig.Absolute(h.T, "python", "e2b_bench.py"), what, strconv.Itoa(rounds)))) {
		took, err := time.ParseDuration(seconds + "s")
		rig.Must(h.T, err)
		samples = append(samples, took)
	}
	return samples
}

func repeated(rounds int, do func()) (samples rig.Samples) {
	for range rounds {
		samples.Time(do)
	}
	return samples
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
	h.Report("create", throughSDK(h, "create", rounds+poolWarmUp)[poolWarmUp:], repeated(rounds, func() { runc.do("run", "--bundle", bundle, "once") }))

	// The SDK runs every command in a login shell.
	h.Sbx("create", "own", "--template", "e2b-base")
	c, commands := h.Client(), throughSDK(h, "command", rounds)
	for what, argv := range map[string]api.Argv{"command": {"/bin/bash", "-l", "-c", "true"}, "command-against-no-shell": {"true"}} {
		h.Report(what, commands, repeated(rounds, func() {
			_, err := c.Run(b.Context(), "own", api.ExecRequest{Argv: argv}, client.Streams{})
			rig.Must(b, err)
		}))
	}

	data := make([]byte, 100_000_000)
	rand.Read(data)
	rig.Must(b, os.WriteFile(filepath.Join(h.Dir, "data"), data, 0o644))
	h.Rate("upload", int64(len(data)), throughSDK(h, "upload", 5), repeated(5, func() { h.Sbx("cp", "data", "own:data") }))
	h.Rate("download", int64(len(data)), throughSDK(h, "download", 5), repeated(5, func() { h.Sbx("cp", "own:data", "data") }))
}

// BenchmarkE2BCrowd fails if any sandbox does.
func BenchmarkE2BCrowd(b *testing.B) {
	if outside.Alone(b, "e2b-base") {
		h, count := rig.New(b, "SBX_POOL=2").WithE2B(), rig.Rounds(100)
		h.Report(strconv.Itoa(count)+"-at-once", throughSDK(h, "crowd", count), nil)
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
	var cold rig.Samples
	for range rounds {
		took, err := time.ParseDuration(h.Output(h.With("HOME=/root").Tool("chroot", "root", "/opt/venv/bin/python", "-c", coldKernel)) + "s")
		rig.Must(b, err)
		cold = append(cold, took)
	}
	h.Report("create-and-cell", throughSDK(h, "cell", rounds+poolWarmUp)[poolWarmUp:], cold)
}
