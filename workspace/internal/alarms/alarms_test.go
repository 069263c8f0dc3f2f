package alarms

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAlarms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slept atomic.Int64
		now := func() time.Time { return time.Now().Add(time.Duration(slept.Load())) }
		began, set := now(), New(now)
		var mu sync.Mutex
		var rung []string
		failures := 1
		go set.Run(t.Context(), func(ctx context.Context, name string) error {
			if name == "stuck" {
				<-ctx.Done()
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			rung = append(rung, fmt.Sprint(name, " ", now().Sub(began)))
			if name == "failing" && failures > 0 {
				failures--
				return errors.New("no room")
			}
			return nil
		})
		const day = 24 * time.Hour
		for name, after := range map[string]time.Duration{
			"late": -day, "stuck": time.Second, "failing": time.Hour, "moved": time.Minute, "removed": time.Minute,
			"in the night": 30 * time.Hour, "kept": 7 * day,
		} {
			set.Put(name, began.Add(after))
		}
		set.Put("moved", began.Add(2*time.Hour))
		set.Put("removed", time.Time{})
		set.Add("kept", began.Add(8*day))

		time.Sleep(day + time.Second)
		slept.Store(int64(12 * time.Hour))
		time.Sleep(9 * day)
		mu.Lock()
		defer mu.Unlock()
		want := []string{"late 0s", "failing 1h0m0s", "failing 1h1m0s", "moved 2h0m0s", "in the night 36h0m5s", "kept 168h0m0s"}
		if !slices.Equal(rung, want) {
			t.Errorf("got  %q\nwant %q", rung, want)
		}
	})
}
