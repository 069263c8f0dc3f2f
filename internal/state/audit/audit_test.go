package audit

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

func newLog(t *testing.T) Log { return Of(layout.Home(t.TempDir()), "box") }

func readAll(t *testing.T, l Log) []api.AuditEvent {
	t.Helper()
	var events []api.AuditEvent
	err := l.Follow(t.Context(), time.Time{}, func() bool { return false }, func(all []api.AuditEvent) error {
		events = all
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return events
}

func TestWritersAtOnceLoseNothingAcrossARotation(t *testing.T) {
	l := newLog(t)
	const writers, each = 4, 1500
	followed := map[string]int{}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var all sync.WaitGroup
	for w := range writers {
		all.Go(func() {
			for n := range each {
				l.Record(api.AuditEvent{Kind: api.AuditExec, User: fmt.Sprint(w, "/", n), Detail: strings.Repeat("x", 900)})
			}
		})
	}
	err := l.Follow(ctx, time.Time{}, func() bool { return len(followed) < writers*each }, func(events []api.AuditEvent) error {
		for _, e := range events {
			if followed[e.User]++; followed[e.User] > 1 {
				return fmt.Errorf("%s came twice", e.User)
			}
		}
		return nil
	})
	all.Wait()
	if _, statErr := os.Stat(older(layout.Audit(l).HostEvents())); err != nil || statErr != nil {
		t.Fatal(err, statErr)
	}
	if read := len(readAll(t, l)); read != writers*each || len(followed) != read {
		t.Errorf("read %d and followed %d of %d", read, len(followed), writers*each)
	}
}

func TestGuestCannotPushOtherEventsOut(t *testing.T) {
	l := newLog(t)
	l.Command("root", []string{"make"})(2, nil)
	l.Record(api.AuditEvent{Kind: api.AuditAllowed})
	for range 3 * maxFile / maxText {
		l.Record(api.AuditEvent{Kind: api.AuditDenied, Target: strings.Repeat("x", 2*maxText)})
	}
	events := readAll(t, l)
	if events[0].Kind != api.AuditExec || *events[1].ExitCode != 2 || events[2].Kind != api.AuditAllowed || len(events) > 2*maxFile/maxText {
		t.Errorf("%d events, the first being %+v", len(events), events[:2])
	}
}

func TestTornLineAndLongCommand(t *testing.T) {
	l := newLog(t)
	l.Record(api.AuditEvent{Kind: api.AuditCreated})
	if err := os.Truncate(layout.Audit(l).HostEvents(), 20); err != nil {
		t.Fatal(err)
	}
	argv := []string{"echo", "a\nb", strings.Repeat("é", 1<<20), "more"}
	l.Record(api.AuditEvent{Kind: api.AuditExec, Argv: argv})
	events := readAll(t, l)
	if len(events) != 1 || len(events[0].Argv) != 3 || events[0].Argv[1] != "a\nb" || len(events[0].Argv[2]) > maxArgv || len(argv[2]) != 2<<20 {
		t.Errorf("got %.200v", events)
	}
}

func TestThrottleAccountsForEveryEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLog(t)
		throttle := NewThrottle(l)
		for n := range burst + 50 {
			throttle.Record(api.AuditEvent{Kind: api.AuditDenied, Target: fmt.Sprint(n)})
		}
		for range 7 {
			throttle.Record(api.AuditEvent{Kind: api.AuditSecret, Secret: "TOKEN"})
		}
		time.Sleep(window + time.Second)
		lines, counts := map[api.AuditKind]int{}, map[api.AuditKind]int{}
		for _, e := range readAll(t, l) {
			lines[e.Kind]++
			counts[e.Kind] += max(e.Count, 1)
		}
		if got, want := fmt.Sprint(lines, counts), "map[denied:1000 dropped:1 secret:2] map[denied:1000 dropped:50 secret:7]"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestExpiry(t *testing.T) {
	l := newLog(t)
	l.Record(api.AuditEvent{Kind: api.AuditRemoved})
	for _, period := range []time.Duration{time.Hour, 0} {
		if err := l.Keep(period); err != nil {
			t.Fatal(err)
		}
		if period == 0 {
			period = usualKeep
		}
		if due := time.Now().Add(period); l.Expired(due.Add(-time.Minute)) || !l.Expired(due.Add(time.Minute)) {
			t.Errorf("a log kept for %s expires at another time", period)
		}
	}
	if err := l.Keep(time.Millisecond); err != nil || l.Expired(time.Now().Add(usualKeep/2)) {
		t.Errorf("a later workspace of the same name has cut the period short: %v", err)
	}
}
