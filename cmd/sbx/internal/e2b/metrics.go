package e2b

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	// A sandbox is measured when it is asked about, and not more often than this.
	sampleEvery = 2 * time.Second
	maxSamples  = 720
)

// measure adds up the processes' own times, because gVisor leaves those of /proc/stat at 0. Times and ticks are hundredths of a second.
const measure = `
ticks() { cat /proc/[0-9]*/stat 2>/dev/null | sed 's/.*) //' | awk '{n += $12 + $13 + $14 + $15} END {printf "%.0f ", n}'; awk '{printf "%.0f ", $1 * 100}' /proc/uptime; }
ticks; sleep 0.25; ticks
awk '{kb[$1] = $2} END {printf "%.0f %.0f %.0f ", kb["MemTotal:"], kb["MemAvailable:"], kb["Cached:"]}' /proc/meminfo
df -Pk / | awk 'NR == 2 {print $2, $3}'`

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

func (s *Server) metrics(c *call) error {
	start, badStart := c.number("start", 0, math.MaxInt64)
	end, badEnd := c.number("end", math.MaxInt64, math.MaxInt64)
	if err := cmp.Or(badStart, badEnd); err != nil {
		return err
	}
	return s.inTurn(c.ctx, c.PathValue("id"), func(box sandbox) error {
		kept, _ := s.samples.Load(box.ID)
		samples, _ := kept.([]metric)
		if box.running() && (len(samples) == 0 || time.Since(samples[len(samples)-1].Timestamp) >= sampleEvery) {
			m, err := s.sample(c.ctx, box)
			if err != nil {
				return err
			}
			samples = append(samples[max(len(samples)+1-maxSamples, 0):], m)
			s.samples.Store(box.ID, samples)
		}
		return c.reply(http.StatusOK, slices.DeleteFunc(append([]metric{}, samples...), func(m metric) bool { return m.TimestampUnix < start || m.TimestampUnix > end }))
	})
}

func (s *Server) sample(ctx context.Context, box sandbox) (metric, error) {
	now, out := time.Now().UTC(), &boundedBuffer{limit: units.KiB}
	req := api.ExecRequest{Argv: []string{"/bin/sh", "-c", measure}, User: "root", Workdir: "/", TimeoutMS: 30_000}
	if _, err := s.Client.Run(ctx, box.Name, req, client.Streams{Stdout: out}); err != nil {
		return metric{}, err
	}
	var ticks, uptime [2]float64
	var memory, available, cached, disk, used int64
	if _, err := fmt.Fscan(&out.kept, &ticks[0], &uptime[0], &ticks[1], &uptime[1], &memory, &available, &cached, &disk, &used); err != nil {
		return metric{}, problem.New(problem.Unavailable, "the sandbox could not be measured").Next("its image needs sh, awk, sed and df")
	}
	busy := 100 * (ticks[1] - ticks[0]) / max(uptime[1]-uptime[0], 1) / float64(max(box.workspace.CPUs, 1))
	if !(busy > 0) { // which a guest can also make NaN
		busy = 0
	}
	return metric{
		Timestamp: now, TimestampUnix: now.Unix(), CPUCount: box.workspace.CPUs, CPUUsedPct: min(busy, 100),
		MemUsed: (memory - available) * units.KiB, MemTotal: memory * units.KiB, MemCache: cached * units.KiB, DiskUsed: used * units.KiB, DiskTotal: disk * units.KiB,
	}, nil
}

// A boundedBuffer takes a guest's output, which may have no end.
type boundedBuffer struct {
	limit int64
	kept  bytes.Buffer
	full  bool
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	room := min(int(b.limit)-b.kept.Len(), len(p))
	b.kept.Write(p[:room])
	b.full = b.full || room < len(p)
	return len(p), nil
}
