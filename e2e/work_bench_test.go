package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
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
	h := rig.New(b)
	bundle := newBundle(h)
	root, source, runsc := bundle.root, filepath.Join(h.Dir, "source.tar"), bundle.runsc()
	h.Output(h.Tool("sh", "-ec", `tar -C "$3" --mode u+w --transform 's,^go,src,' -chf "$2" go; tar -C "$1" -xf "$2"`,
		"sh", root, source, filepath.Join(goCommand(b, "env", "GOROOT"), "src", "cmd")))
	rounds := rig.Rounds(7)
	places := []place{
		{"host", func(script string) string { return h.Output(h.Tool(rig.Need(b, "chroot"), root, "sh", "-ec", script)) }, rounds},
		{"bare runsc", func(script string) string {
			return h.Output(runsc.command("run", "--bundle", bundle.describe("sh", "-ec", script), "bare"))
		}, rounds},
	}
	for _, driver := range rig.Drivers(b) {
		h.Sbx("create", driver, "--driver", driver)
		unpack := h.Command("exec", driver, "--user", "root", "--", "tar", "-C", "/", "-x")
		var err error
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
