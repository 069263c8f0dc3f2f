package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
)

// A place runs a shell script as root, in the base template with Go's src/cmd at /src.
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
	h.Output(h.Tool("sh", "-ec", `tar -C "$3" --mode u+w --transform 's,^cmd,src,' -chf "$2" cmd; tar -C "$1" -xf "$2"`,
		"sh", root, source, filepath.Join(goCommand(b, "env", "GOROOT"), "src")))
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
	steps := []step{
		{"a loop in Perl", `perl -e '$n += $_ * $_ % 7 for 1..15_000_000'`},
		{"copy", "cp -r /src ."}, {"git add", "git init -q; git add ."}, {"git status", "git status"},
		{"grep -r", "grep -r 'func main' src >/tmp/found"}, {"remove", "rm -rf src .git"},
	}
	// The last of each place's samples are the sums of the steps on files.
	samples := make([][]rig.Samples, len(places))
	for round := range rounds {
		for i, p := range places {
			if round == 0 {
				samples[i] = make([]rig.Samples, len(steps)+1)
			}
			if round < p.rounds {
				for j, took := range timed(b, p, steps) {
					samples[i][j] = append(samples[i][j], took)
				}
			}
		}
	}
	for j, s := range append(steps, step{name: "all the steps on files"}) {
		for i, p := range places {
			h.Report(s.name+" on "+p.name, samples[i][j], samples[0][j])
		}
	}
}

type step struct{ name, script string }

// timed gives the time of each step, and then the sum of all but the first.
func timed(b *testing.B, p place, steps []step) (times []time.Duration) {
	script := "mkdir /work; cd /work"
	for _, s := range steps {
		script += "; began=$(date +%s%N); { " + s.script + "; } >/dev/null; echo $(($(date +%s%N) - began))"
	}
	var sum time.Duration
	for word := range strings.FieldsSeq(p.sh(script + "; rmdir /work")) {
		nanoseconds, err := strconv.ParseInt(word, 10, 64)
		rig.Must(b, err)
		times, sum = append(times, time.Duration(nanoseconds)), sum+time.Duration(nanoseconds)
	}
	rig.Equal(b, "the number of times", len(times), len(steps))
	return append(times, sum-times[0])
}
