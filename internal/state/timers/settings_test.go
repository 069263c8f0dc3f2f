package timers

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

func TestOffIsNotTheDefault(t *testing.T) {
	standard, _ := New(api.Timers{}, epoch())
	off, _ := New(api.Timers{IdleMS: new(int64(0))}, epoch())
	if standard.Idle != 30*time.Minute || !standard.ExpiresAt.IsZero() || standard.OnExpire != "pause" || off.Idle != 0 {
		t.Errorf("default %+v, off %+v", standard, off)
	}
	if fork, _ := New(off.Inherited(), epoch()); fork.Idle != 0 {
		t.Errorf("a fork has the idle limit %s", fork.Idle)
	}
}

func TestRefusals(t *testing.T) {
	for _, req := range []api.TimersRequest{
		{Timers: api.Timers{IdleMS: new(int64(-1))}}, {Timers: api.Timers{TTLMS: new(int64(999))}},
		{Timers: api.Timers{TTLMS: new(int64(math.MaxInt64))}}, {Timers: api.Timers{OnExpire: "explode"}},
		{ExtendMS: -5000}, {ExtendMS: 5000}, {Timers: api.Timers{TTLMS: new(int64(5000))}, ExtendMS: 5000},
	} {
		if _, err := (Settings{}).Change(req, epoch()); err == nil || problem.From(err).Hint == "" {
			t.Errorf("%+v gives %v", req, err)
		}
	}
}

func TestWarningsComeBeforeTheExpiry(t *testing.T) {
	s, _ := New(api.Timers{TTLMS: new((8 * time.Hour).Milliseconds()), OnExpire: "delete"}, epoch())
	var texts []string
	for now := epoch(); !s.Due(now); {
		last, next := s.Warning(now)
		if !last.IsZero() {
			texts = append(texts, s.WarningText("api", now))
		}
		now = next
	}
	const rest = " and will be deleted. For more time, run on the host: sbx ttl api --extend 1h"
	if want := []string{"sbx: api expires in 10m" + rest, "sbx: api expires in 1m" + rest, "sbx: api expires in 10s" + rest}; !slices.Equal(texts, want) {
		t.Errorf("got %q", texts)
	}
}

// Through any run of changes, holds and restarts, each TTL fires once and on time.
func TestATTLFiresOnce(t *testing.T) {
	dir := layout.Workspace(t.TempDir())
	rapid.Check(t, func(t *rapid.T) {
		now := epoch()
		s, _ := New(api.Timers{}, now)
		left, held := time.Duration(0), false // the model; 0 is no TTL
		length := func(t *rapid.T) time.Duration {
			return time.Duration(rapid.IntRange(1, 30*86400).Draw(t, "seconds")) * time.Second
		}
		change := func(t *rapid.T, req api.TimersRequest, refused bool) {
			var err error
			if s, err = s.Change(req, now); (err != nil) != refused {
				t.Fatalf("%+v gives %v", req, err)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				left = length(t) * time.Duration(rapid.IntRange(0, 1).Draw(t, "on"))
				change(t, api.TimersRequest{Timers: api.Timers{TTLMS: new(left.Milliseconds())}}, false)
			},
			"extend": func(t *rapid.T) {
				more := length(t)
				if change(t, api.TimersRequest{ExtendMS: more.Milliseconds()}, left == 0); left > 0 {
					left += more
				}
			},
			"change the rest": func(t *rapid.T) {
				change(t, api.TimersRequest{Timers: api.Timers{IdleMS: new(length(t).Milliseconds()), OnExpire: "stop"}}, false)
			},
			"resume": func(*rapid.T) { s, held = s.Released(), false },
			"wait": func(t *rapid.T) {
				d := length(t)
				fires := left > 0 && d >= left
				if now, left = now.Add(d), max(left-d, 0); s.Due(now) != fires {
					t.Fatalf("due is %v with %s left", !fires, left)
				}
				if held = held || fires; s.Holds(now) != held {
					t.Fatalf("held is %v", !held)
				}
				if fires {
					s = s.Fired()
				}
			},
		})
		if err := s.Write(dir); err != nil {
			t.Fatal(err)
		}
		if read, err := Read(dir); err != nil || read != s {
			t.Fatalf("wrote %+v, read %+v, %v", s, read, err)
		}
	})
}
