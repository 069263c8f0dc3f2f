package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/internal/testcache"
	"sbx/templates"
)

// A place runs a shell script as root, in the base template with the source of the go command at /src.
type place struct {
	name string
	sh   func(script string) string
	// rounds is low where one takes minutes.
	rounds int
}

// BenchmarkWork times the same programs on the host, under bare runsc and on
// each driver. The clock is read by the script, so that starting is left out.
func BenchmarkWork(b *testing.B) {
	if os.Geteuid() != 0 {
		b.Skip("NOT MEASURED: the baselines need root, for chroot and runsc")
	}
	h := rig.New(b)
	img, err := templates.Get(b.Context(), testcache.Dir(b), templates.Default)
	rig.Must(b, err)
	root, source := filepath.Join(h.Dir, "root"), filepath.Join(h.Dir, "source.tar")
	h.Output(h.Tool("sh", "-ec", `mkdir "$1"; tar -C "$1" -xf "$2"; tar -C "$4" --transform 's,^go,src,' -chf "$3" go; tar -C "$1" -xf "$3"
		test -e "$1/dev/null" || mknod -m 666 "$1/dev/null" c 1 3; test -e "$1/dev/urandom" || mknod "$1/dev/urandom" c 1 9`,
		"sh", root, img.Tar, source, filepath.Join(goCommand(b, "env", "GOROOT"), "src", "cmd")))
	rounds := rig.Rounds(7)
	places := []place{
		{"host", func(script string) string { return h.Output(h.Tool(rig.Need(b, "chroot"), root, "sh", "-ec", script)) }, rounds},
		{"bare runsc", bareRunsc(h, root), rounds},
	}
	for _, driver := range rig.Drivers(b) {
		h.Sbx("create", driver, "--driver", driver)
		unpack := h.Command("exec", driver, "--user", "root", "--", "tar", "-C", "/", "-x")
		unpack.Stdin, err = os.Open(source)
		rig.Must(b, err)
		h.Output(unpack)
		p := place{driver, func(script string) string { return h.Sbx("exec", driver, "--user", "root", "--", "sh", "-ec", script) }, rounds}
		if h.Info(driver).Isolation == "emulated-microvm" {
			p.rounds = 1
		}
		places = append(places, p)
	}
	for _, work := range []struct{ name, script string }{
		{"CPU loop", `perl -e '$n += $_ * $_ % 7 for 1..15_000_000'`},
		{"copy and git add", `cp -r /src .; git init -q; git add .`},
	} {
		samples := make([]rig.Samples, len(places))
		for round := range rounds {
			for i, p := range places {
				if round < p.rounds {
					samples[i] = append(samples[i], timed(b, p, work.script))
				}
			}
		}
		fmt.Printf("\n%s\n", work.name)
		rig.Report("host (baseline)", samples[0], nil)
		for i, p := range places[1:] {
			rig.Report(p.name, samples[i+1], samples[0])
		}
	}
}

func timed(b *testing.B, p place, script string) time.Duration {
	out := p.sh("mkdir /work; cd /work; began=$(date +%s%N); " + script + "; echo $(($(date +%s%N) - began)); rm -r /work")
	nanoseconds, err := strconv.ParseInt(strings.TrimSpace(out), 10, 64)
	rig.Must(b, err)
	return time.Duration(nanoseconds)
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

// buildRunsc builds the runsc of the gVisor that sbx has. It needs modules that
// sbx does not, which go into a copy of go.mod.
func buildRunsc(h *rig.Host) string {
	module := goCommand(h.T, "env", "GOMOD")
	h.Output(h.Tool("cp", module, strings.TrimSuffix(module, "mod")+"sum", h.Dir))
	program := filepath.Join(h.Dir, "runsc")
	goCommand(h.T, "build", "-modfile", filepath.Join(h.Dir, "go.mod"), "-mod=mod", "-o", program, "gvisor.dev/gvisor/runsc")
	return program
}

// bareRunsc runs scripts with the fastest options under which runsc writes to the host's disk.
func bareRunsc(h *rig.Host, root string) func(script string) string {
	program := buildRunsc(h)
	return func(script string) string {
		spec, err := json.Marshal(map[string]any{
			"ociVersion": "1.0.0", "root": map[string]any{"path": root},
			"process": map[string]any{"args": []string{"sh", "-ec", script}, "cwd": "/", "env": []string{"PATH=/usr/bin"}},
		})
		rig.Must(h.T, err)
		rig.Must(h.T, os.WriteFile(filepath.Join(h.Dir, "config.json"), spec, 0o600))
		return h.Output(h.Tool(program, "--root", filepath.Join(h.Dir, "runsc-state"), "--overlay2=none", "--network=none", "--ignore-cgroups", "run", "bare"))
	}
}
