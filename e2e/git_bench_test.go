package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testcache"
	"sbx/internal/testkit/testforge"
)

// largeRepository makes a bare one of 20,000 files of about 4 kB, in 20 commits that each change a twentieth of them.
func largeRepository(h *rig.Host, dir string) {
	const files, commits = 20_000, 20
	var stream strings.Builder
	for commit := range commits {
		fmt.Fprintf(&stream, "commit refs/heads/main\ncommitter Test <test@example.com> %d +0000\ndata 0\n", 1_000_000_000+commit)
		for i := range files {
			if commit > 0 && i%commits != commit {
				continue
			}
			random, text := rand.New(rand.NewPCG(uint64(i), 0)), fmt.Appendf(nil, "// revision %d\n", commit)
			for range 20 + random.IntN(160) {
				text = fmt.Appendf(text, "\tvalue%d := compute(state, options, %d)\n", random.IntN(100), random.IntN(1e6))
			}
			fmt.Fprintf(&stream, "M 644 inline src/%d/%d/file%d.go\ndata %d\n%s\n", i/500, i/20%25, i, len(text), text)
		}
	}
	h.Git(h.Dir, "init", "-q", "--bare", "-b", "main", dir)
	load := h.Tool("git", "-C", dir, "fast-import", "--quiet")
	load.Stdin = strings.NewReader(stream.String())
	h.Output(load)
	h.Git(dir, "repack", "-qadf")
}

// peakMemory samples the private memory of some processes, together, while do runs.
func peakMemory(processes func() []rig.Process, do func()) (peak int64) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		do()
	}()
	for {
		var now int64
		for _, p := range processes() {
			now += p.PrivateBytes()
		}
		peak = max(peak, now)
		select {
		case <-done:
			return peak
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// family is a process and its descendants, but for the supervisors and their guests.
func family(pid int) []rig.Process {
	if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.Contains(string(command), "__supervisor") {
		return nil
	}
	all := []rig.Process{{PID: pid}}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(children)) {
			if _, err := fmt.Sscan(word, &pid); err == nil {
				all = append(all, family(pid)...)
			}
		}
	}
	return all
}

// BenchmarkGit creates from a server on the loopback. Each first create has an
// address that is new to the mirror cache and to the captured set-ups.
func BenchmarkGit(b *testing.B) {
	h := rig.New(b)
	largeRepository(h, h.Dir+"/forge/large.git")
	server := testforge.Serve(b, testforge.Backend(b, h.Dir+"/forge"))
	fresh := func() string {
		name := fmt.Sprintf("large-%d.git", rand.Uint32())
		rig.Must(b, os.Symlink("large.git", h.Dir+"/forge/"+name))
		b.Cleanup(func() {
			mirror, _ := filepath.Glob(filepath.Join(testcache.Dir(b).Mirrors(), strings.TrimSuffix(name, ".git")+"-*"))
			for _, path := range mirror {
				rig.Must(b, os.RemoveAll(path))
			}
		})
		return server + "/" + name
	}
	create := func(args ...string) func() {
		return func() {
			h.Sbx(append([]string{"create", "w"}, args...)...)
			h.Sbx("exec", "w", "--", "true")
		}
	}
	tidy := func() {
		h.Sbx("rm", "--force", "w")
		rig.Must(b, os.RemoveAll(h.Dir+"/clone"))
	}
	create()()
	tidy()

	var clone, bare, both, first, second rig.Samples
	for round := range rig.Rounds(5) {
		source := fresh()
		clone.Time(func() { h.Git(h.Dir, "clone", "-q", source, "clone") })
		bare.Time(create())
		both = append(both, clone[round]+bare[round])
		tidy()
		first.Time(create("--repo", source))
		tidy()
		second.Time(create("--repo", source))
		tidy()
	}
	h.Report("git clone", clone, nil)
	h.Report("bare create", bare, nil)
	h.Report("first create (baseline: both of those)", first, both)
	h.Report("second create (baseline: bare create)", second, bare)

	plain := h.Tool("git", "clone", "-q", fresh(), "clone")
	wait := h.Start(plain)
	gitPeak := peakMemory(func() []rig.Process { return family(plain.Process.Pid) }, func() { wait() })
	h.Sbx("daemon", "stop")
	h.Sbx("ls")
	daemon := h.Daemon()
	atRest := daemon.PrivateBytes()
	wait = h.Start(h.Command("create", "w", "--repo", fresh()))
	var result rig.Result
	var sbxPeak int64
	wholePeak := peakMemory(h.Processes, func() {
		sbxPeak = peakMemory(func() []rig.Process { return family(daemon.PID) }, func() { result = wait() }) - atRest
	}) - atRest
	rig.Equal(b, result.String(), result.Code, 0)
	h.Figure("peak memory of git clone", float64(gitPeak)/1e6, "MB")
	h.Figure("peak memory that a create adds to the daemon and its gits", float64(sbxPeak)/1e6, "MB")
	h.Figure("peak memory of the same with the whole guest", float64(wholePeak)/1e6, "MB")
}
