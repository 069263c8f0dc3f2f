package firecracker

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
)

// BenchmarkServedDrive has fio use a drive as Firecracker's synchronous engine does, and a plain file
// likewise. Both are new, and are then filled. A snapshot then seals the drive's blocks under a new layer.
func BenchmarkServedDrive(b *testing.B) {
	if _, err := exec.LookPath("fio"); err != nil {
		b.Skip("NOT TESTED: fio is not installed")
	}
	const size = 1 << 30
	jobs := []struct {
		name   string
		cached bool
		args   []string
	}{
		{"write 1M", false, []string{"--rw=write", "--bs=1M", "--end_fsync=1"}},
		{"read 1M", false, []string{"--rw=read", "--bs=1M"}},
		{"read 1M cached", true, []string{"--rw=read", "--bs=1M"}},
		{"read 4k cached", true, []string{"--rw=randread", "--bs=4k", "--io_size=256M"}},
		{"read 4k", false, []string{"--rw=randread", "--bs=4k", "--io_size=64M"}},
		{"write 4k, fsync at the end", false, []string{"--rw=randwrite", "--bs=4k", "--io_size=128M", "--end_fsync=1"}},
		{"write 4k, fsync every 32", false, []string{"--rw=randwrite", "--bs=4k", "--io_size=32M", "--fsync=32"}},
		{"write 4k, fsync each", false, []string{"--rw=randwrite", "--bs=4k", "--io_size=4M", "--fsync=1"}},
	}
	h := newMimicHost(b, driver.Shape{CPUs: 1, MemoryBytes: mib, DiskBytes: size})
	rates := map[string][2][]float64{}
	for range 3 {
		g, plain := h.start(h.newMachine()), filepath.Join(string(h.newDir()), "plain")
		must(b, os.WriteFile(plain, nil, 0o600))
		must(b, os.Truncate(plain, size))
		for i, job := range jobs {
			both := rates[job.name]
			for side, path := range []string{fmt.Sprintf("/proc/%d/root/%s", g.PID(), diskFile), plain} {
				if !job.cached {
					evict(b, plain, filepath.Join(g.dir.Disk(), "store", "*.layer"))
				} else {
					fio(b, path, "--rw=read", "--bs=1M")
				}
				both[side] = append(both[side], fio(b, path, job.args...))
			}
			if rates[job.name] = both; i == 0 {
				must(b, g.SnapshotDisk(b.Context(), h.newDir().Disk()))
			}
		}
		g.Kill()
	}
	for _, job := range jobs {
		median := func(side int) float64 { return slices.Sorted(slices.Values(rates[job.name][side]))[1] }
		b.Run(job.name, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(0)/1e6, "MB/s")
			b.ReportMetric(median(0)/median(1), "x-baseline")
		})
	}
}

// evict takes files out of the host's cache.
func evict(b *testing.B, patterns ...string) {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			f, err := os.Open(path)
			must(b, err)
			must(b, durable.Sync(path))
			must(b, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
			f.Close()
		}
	}
}

// fio gives bytes a second. Firecracker gives the kernel no hints, so fio may not either.
func fio(b *testing.B, path string, args ...string) float64 {
	out, err := exec.Command("fio", append([]string{
		"--name=job", "--filename=" + path, "--size=1G", "--ioengine=psync", "--fallocate=none", "--invalidate=0", "--fadvise_hint=0", "--output-format=json",
	}, args...)...).Output()
	must(b, err)
	type direction struct {
		Rate float64 `json:"bw_bytes"`
	}
	var report struct {
		Jobs []struct{ Read, Write direction }
	}
	must(b, json.Unmarshal(out, &report))
	return report.Jobs[0].Read.Rate + report.Jobs[0].Write.Rate
}
