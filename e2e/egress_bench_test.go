package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
)

// BenchmarkDownload has curl fetch from a server behind a veth, on the host and
// in guests. Rounds interleave them, so that noise hits all alike.
func BenchmarkDownload(b *testing.B) {
	world := outside.Enter(b, map[string]string{"files.test": "203.0.113.1"})
	if world == nil {
		return
	}
	block := make([]byte, 1<<20)
	outside.Serve(b, world.Listen(":80"), nil, func(w http.ResponseWriter, r *http.Request) {
		mib, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Content-Length", strconv.Itoa(mib<<20))
		for range mib {
			_, _ = w.Write(block)
		}
	})
	for _, driver := range rig.Drivers(b) {
		h := rig.New(b, "SBX_DRIVER="+driver)
		h.Sbx("create", "open")
		h.Sbx("create", "listed", "--allow", "files.test:80,*.example.com,192.0.2.0/24")
		mib := 512
		if h.Info("open").Isolation == "emulated-microvm" {
			mib = 128
		}
		curl := []string{"curl", "-fsS", "-o", "/dev/null", "-w", "%{time_total}", fmt.Sprint("http://files.test/", mib)}
		samples := map[string]rig.Samples{}
		for round := range rig.Rounds(10) {
			for _, where := range [][]string{{"host", "open", "listed"}, {"host", "listed", "open"}}[round%2] {
				cmd := h.Command(append([]string{"exec", where, "--"}, curl...)...)
				if where == "host" {
					cmd = h.Tool(rig.Need(b, "curl"), curl[1:]...)
				}
				took, err := time.ParseDuration(h.Output(cmd) + "s")
				rig.Must(b, err)
				samples[where] = append(samples[where], took)
			}
		}
		speed := func(where string) float64 { return float64(mib<<20) / 1e6 / samples[where].Percentile(50).Seconds() }
		rig.Figure(driver+": download on the host (baseline)", "%6.0f MB/s", speed("host"))
		rig.Figure(driver+": download in a guest", "%6.0f MB/s  %.2f x the host", speed("open"), speed("open")/speed("host"))
		rig.Figure(driver+": download in a guest with an allowlist", "%6.0f MB/s  %.2f x without", speed("listed"), speed("listed")/speed("open"))
		h.Sbx("rm", "open", "listed")
	}
}
