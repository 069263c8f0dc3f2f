package e2e

import (
	"fmt"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/base/units"
	"sbx/internal/sys/host"
)

func TestForksThatTheHostCannotHoldAreRefusedTogether(t *testing.T) {
	t.Parallel()
	total, _, err := host.Memory()
	rig.Must(t, err)
	h := rig.New(t)
	h.Sbx("create", "a")
	if h.Info("a").Driver != "gvisor" || total > 64*units.GiB {
		t.Skip("NOT TESTED: it takes a driver whose forks share no memory, and a host that a hundred small guests would fill")
	}
	h.Sh("a", fmt.Sprintf("yes | head -c %d >/dev/shm/big", total/100))
	// Should they be admitted, the host is spared all but the first few.
	h.Arm("clone", "fail")
	expectIn(h, h.Refused(1, "forking a 100 times needs", "fork", "a", "--count", "100").Stderr, "smaller --count")
	rig.Equal(t, "states", h.States(), "a=running")
	expectNoLeftovers(h)
}
