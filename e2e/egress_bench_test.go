package e2e

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
)

// BenchmarkDownload fetches from a server behind a veth, on the host and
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
		// Under gVisor, curl's many small system calls count for more than the network.
		reportDownload(h, driver+", reads of 1 MiB", 256, `exec 3<>/dev/tcp/files.test/80; printf 'GET /%d HTTP/1.0\r\nHost: files.test\r\n\r\n' $0 >&3
			TIMEFORMAT=%R; { time dd bs=1M of=/dev/null status=none <&3; } 2>&1`)
		reportDownload(h, driver+", curl", 64, `curl -fsS -o /dev/null -w '%{time_total}' http://files.test/$0`)
		h.Sbx("rm", "open", "listed")
	}
}

// reportDownload takes a bash script that fetches $0 MiB and prints how many seconds that took.
func reportDownload(h *rig.Host, what string, mib int, script string) {
	args := []string{"-ec", script, strconv.Itoa(mib)}
	samples := map[string]rig.Samples{}
	for round := range rig.Rounds(20) {
		for _, where := range [][]string{{"host", "open", "listed"}, {"host", "listed", "open"}}[round%2] {
			cmd := h.Command(append([]string{"exec", where, "--", "bash"}, args...)...)
			if where == "host" {
				cmd = h.With("LC_ALL=C").Tool("bash", args...)
			}
			took, err := time.ParseDuration(h.Output(cmd) + "s")
			rig.Must(h.T, err)
			samples[where] = append(samples[where], took)
		}
	}
	h.Rate(what+" on the host (baseline)", int64(mib)<<20, samples["host"], samples["host"])
	h.Rate(what+" in a guest", int64(mib)<<20, samples["open"], samples["host"])
	h.Rate(what+" with an allowlist, against none", int64(mib)<<20, samples["listed"], samples["open"])
}
