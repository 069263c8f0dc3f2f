package e2e

import (
	"testing"

	"sbx/e2e/internal/rig"
)

// A microVM holds the whole sbx program in its memory, so this is where the program's growth shows first.
func TestTheSmallestWorkspaceBootsAndHasRoomToWork(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "small", "--memory", "256M", "--cpus", "1")
	h.Expect("small", "head -c 48M /dev/zero >/dev/shm/held && git init -q repo && wc -c </dev/shm/held", "50331648")
}
