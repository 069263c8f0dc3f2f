package firecracker

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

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
		{"read 4k cached", true, []string{"--rw=randread", "--bs=4k", "--io_size=128M"}},
		{"read 4k", false, []string{"--rw=randread", "--bs=4k", "--io_size=64M"}},
		{"write 4k, fsync at the end", false, []string{"--rw=randwrite", "--bs=4k", "--io_size=128M", "--end_fsync=1"}},
		{"write 4k, fsync every 32", false, []string{"--rw=randwrite", "--bs=4k", "--io_size=32M", "--fsync=32"}},
		{"write 4k, fsync each", false, []string{"--rw=randwrite", "--bs=4k", "--io_size=4M", "--fsync=1"}},
	}
	h := newMimicHost(b, driver.Shape{CPUs: 1, MemoryBytes: mib, DiskBytes: size})
	rates := map[string][2][]float64{}
	const rounds = 6
	for round := range rounds {
		g, plain := h.start(h.newMachine()), filepath.Join(string(h.newDir()), "plain")
		must(b, os.WriteFile(plain, nil, 0o600))
		must(b, os.Truncate(plain, size))
		for i, job := range jobs {
			both := rates[job.name]
			// Whichever goes first may find the host's memory colder.
			for _, side := range []int{round % 2, 1 - round%2} {
				path := []string{fmt.Sprintf("/proc/%d/root/%s", g.PID(), diskFile), plain}[side]
				if !job.cached {
					evict(b, plain, filepath.Join(g.dir.Disk(), "store", "*.layer"))
				} else {
					fio(b, nil, path, "--rw=read", "--bs=1M")
				}
				both[side] = append(both[side], fio(b, []func(int){g.served.PairWith, nil}[side], path, append(job.args, fmt.Sprint("--randseed=", 1+i))...))
			}
			if rates[job.name] = both; i == 0 {
				must(b, g.SnapshotDisk(b.Context(), filepath.Join(string(g.dir), "sealed")))
			}
		}
		g.Kill()
		must(b, errors.Join(os.RemoveAll(string(g.dir)), os.Remove(plain)))
	}
	for _, job := range jobs {
		median := func(side int) float64 { return slices.Sorted(slices.Values(rates[job.name][side]))[rounds/2] }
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
// pair, unless nil, is told of the thread that does the I/O, as it is of Firecracker's.
func fio(b *testing.B, pair func(tid int), path string, args ...string) float64 {
	cmd := exec.Command("fio", append([]string{
		"--name=job", "--thread", "--filename=" + path, "--size=1G", "--ioengine=psync",
		"--randrepeat=0", "--fallocate=none", "--invalidate=0", "--fadvise_hint=0", "--output-format=json",
	}, args...)...)
	var out bytes.Buffer
	cmd.Stdout = &out
	must(b, cmd.Start())
	if pair != nil {
		defer pair(0)
		// They are the main thread, its helper, and then the job's.
		for tries := 0; tries < 1000; tries++ {
			if threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", cmd.Process.Pid)); len(threads) > 2 {
				tid, err := strconv.Atoi(threads[len(threads)-1].Name())
				must(b, err)
				pair(tid)
				break
			}
			time.Sleep(2 * time.Millisecond)
		}
	}
	must(b, cmd.Wait())
	type direction struct {
		Rate float64 `json:"bw_bytes"`
	}
	var report struct {
		Jobs []struct{ Read, Write direction }
	}
	must(b, json.Unmarshal(out.Bytes(), &report))
	return report.Jobs[0].Read.Rate + report.Jobs[0].Write.Rate
}
