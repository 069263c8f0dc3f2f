package warm

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/lock"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/supervisorapi"
)

func TestWhatFits(t *testing.T) {
	const g = units.GiB
	for _, c := range []struct {
		sizes []int64
		free  int64
		want  int
	}{
		{[]int64{8 * g, 8 * g, 8 * g}, 1000 * g, 2},
		{[]int64{21 * g, g}, 1000 * g, 0},
		{[]int64{2 * g, 2 * g, 2 * g}, 3 * g, 2},
		{[]int64{2 * g}, g, 0},
	} {
		if got := fitting(c.sizes, c.free); got != c.want {
			t.Errorf("%d of %v fit with %d free, want %d", got, c.sizes, c.free, c.want)
		}
	}
}

func TestTheLongestUnusedGivesWay(t *testing.T) {
	home := layout.Home(t.TempDir())
	s := NewCache(home, "", machine.NewStore(home, drivers.New(home, "").Lookup, func(string) error { return nil }), supervisorapi.Client{})
	err := errors.Join(os.Mkdir(home.Setups(), 0o700), os.Mkdir(home.Scratch(), 0o700))
	keep := func(key string, age time.Duration) {
		err = errors.Join(err, s.KeepSetup(key, func(dst layout.Machine) error { return os.Mkdir(string(dst), 0o700) }),
			os.Chtimes(string(home.Setup(key)), time.Time{}, time.Now().Add(-age)))
	}
	keep("oldest", time.Hour)
	for i := range maxCount {
		keep(fmt.Sprint(i), time.Minute)
	}
	if keys := s.setups.byLastUse(); err != nil || len(keys) != maxCount || slices.Contains(keys, "oldest") {
		t.Errorf("kept %q, %v", keys, err)
	}

	// These have no record, as if something had damaged them.
	if found, err := s.CloneSetup(t.Context(), "0", layout.Setup(t.TempDir()).Machine()); found || err != nil || slices.Contains(s.setups.byLastUse(), "0") {
		t.Errorf("a damaged set-up: found %t, %v", found, err)
	}
	if err := s.KeepSetup("failed", func(layout.Machine) error { return os.ErrClosed }); !errors.Is(err, os.ErrClosed) || slices.Contains(s.setups.byLastUse(), "failed") {
		t.Errorf("a capture that failed: %v", err)
	}
}

func TestTheCachesBasesAreBoundedToo(t *testing.T) {
	home, shared := layout.Home(t.TempDir()), layout.Cache(t.TempDir())
	c := NewCache(home, shared, nil, supervisorapi.Client{})
	var err error
	for i := range maxCount + 3 {
		dir := string(shared.Base(fmt.Sprint(i)))
		err = errors.Join(err, os.MkdirAll(dir, 0o700), os.Chtimes(dir, time.Time{}, time.Now().Add(-time.Duration(i+1)*time.Hour)))
	}
	used, busy, idle := fmt.Sprint(maxCount+2), fmt.Sprint(maxCount+1), []string{fmt.Sprint(maxCount - 1), fmt.Sprint(maxCount)}
	held, lockErr := lock.Try(shared.BaseLock(busy))
	if lockErr != nil {
		t.Fatal(lockErr)
	}
	defer held.Close()
	c.markShared(used)
	err = errors.Join(err, c.trimShared("0"))
	left := byLastUse(shared.Bases())
	if err != nil || len(left) != maxCount+1 || slices.Contains(left, idle[0]) || slices.Contains(left, idle[1]) {
		t.Errorf("kept %q, %v", left, err)
	}
}
