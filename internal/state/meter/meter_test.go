package meter

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

var start = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

func onlyLog(t testing.TB, home layout.Home) string {
	t.Helper()
	logs, _ := filepath.Glob(home.Meter().Logs() + "/*")
	if len(logs) != 1 {
		t.Fatalf("the logs are %v", logs)
	}
	return logs[0]
}

func TestAKillAtAnyAgeLeavesTheRunRightToOnePercent(t *testing.T) {
	for _, life := range []time.Duration{517 * time.Millisecond, 1009 * time.Millisecond, 7 * time.Second, 3 * time.Minute, time.Hour} {
		home := layout.Home(t.TempDir())
		r := &Run{log: NewLog(home), began: start}
		must(t, r.log.run(start, Guest{CPUs: 1}))
		for now := start; now.Sub(start) <= life; now = now.Add(r.interval(now)) {
			must(t, r.log.beat(now, 0, r.interval(now)/2))
		}
		r.log.Close()
		got := accountOf(t, home, api.AccountRequest{}, start.Add(2*time.Hour)).VCPUSeconds
		if info, _ := os.Stat(onlyLog(t, home)); math.Abs(got/life.Seconds()-1) > 0.01 || info.Size() > 200 {
			t.Errorf("a life of %s counts as %v s, in a log of %d bytes", life, got, info.Size())
		}
	}
}

func TestBytesAreBookedWhenTheyWereSent(t *testing.T) {
	home := layout.Home(t.TempDir())
	log, burst, now := NewLog(home), start.Add(72*time.Hour), start.Add(144*time.Hour)
	defer log.Close()
	must(t, log.run(start, Guest{CPUs: 2}))
	must(t, log.beat(burst, 1000, 0))
	must(t, log.beat(burst.Add(markEvery+time.Second), 0, 0))
	must(t, log.beat(now, 0, 0))
	expectNear(t, "around the burst", accountOf(t, home, api.AccountRequest{Since: burst, Until: burst.Add(2 * time.Minute)}, now).Consumption, amounts{cpu: 240, egress: 1000})
	expectNear(t, "the last hour", accountOf(t, home, api.AccountRequest{Since: now.Add(-time.Hour)}, now).Consumption, amounts{cpu: 7200})
	expectNear(t, "far times", accountOf(t, home, api.AccountRequest{Since: start.AddDate(-900, 0, 0), Until: start.AddDate(900, 0, 0)}, now).Consumption, amounts{cpu: 2 * 144 * 3600, egress: 1000})
}

func TestALogThatAPowerCutHasTornKeepsWhatCameBefore(t *testing.T) {
	home := layout.Home(t.TempDir())
	log := NewLog(home)
	for i := range 5 {
		must(t, log.run(start.Add(time.Duration(i)*time.Second), Guest{CPUs: 1}))
	}
	log.Close()
	path := onlyLog(t, home)
	whole, err := os.ReadFile(path)
	must(t, err)
	rapid.Check(t, func(r *rapid.T) {
		torn := append([]byte{}, whole[:rapid.IntRange(1, len(whole)).Draw(r, "length")]...)
		lines := strings.Count(string(torn), "\n") - 1
		if rapid.Bool().Draw(r, "stamp is lost") {
			clear(torn[:min(stampSize, len(torn))])
		}
		must(t, os.WriteFile(path, append(torn, make([]byte, rapid.IntRange(0, 50).Draw(r, "zeros"))...), 0o600))
		if got := accountOf(t, home, api.AccountRequest{}, start.Add(time.Hour)).VCPUSeconds; got < float64(lines-1) || got > 4 {
			r.Fatalf("%d whole lines give %v s", lines, got)
		}
	})
}

func TestALateReportIsDatedBack(t *testing.T) {
	home := layout.Home(t.TempDir())
	log := NewLog(home)
	defer log.Close()
	must(t, log.Hold(start, Holding{Holder: "workspaces/a", Files: map[string]int64{"f": units.GiB}}))
	must(t, log.Hold(start.Add(50*time.Hour), Holding{Holder: "workspaces/a", Since: start.Add(2 * time.Hour)}))
	expectNear(t, "storage", accountOf(t, home, api.AccountRequest{}, start.Add(99*time.Hour)).Consumption, amounts{storage: 2})
}

// throwaways fills a book with so many lives of a second in each of so many hours.
func throwaways(b *Book, from time.Time, hours, each int) {
	for i := range hours * each {
		at := instantOf(from.Add(time.Duration(i) * time.Hour / time.Duration(each)))
		name := fmt.Sprint("t", at)
		subject := Subject{name, map[string]string{"team": fmt.Sprint(i % 2), "session": name, name: "a key of its own"}}
		b.recent = append(b.recent, span{stretch{at, at + instant(time.Second)}, subject, amounts{cpu: 1}})
	}
}

func TestThrowawaysLeaveTheBookBoundedAndTheirTeamsExact(t *testing.T) {
	b := new(Book)
	for round := range 3 {
		now := start.AddDate(0, 0, 3*round)
		throwaways(b, now, 4, 3000)
		b.compact(now)
	}
	now := start.AddDate(3, 0, 0)
	b.compact(now)
	text, err := json.Marshal(record{Recent: b.recent, Periods: b.periods})
	if must(t, err); len(text) > 2*maxRecent || len(b.periods) != 1 {
		t.Errorf("the book has %d bytes and %d periods", len(text), len(b.periods))
	}
	teams := b.Account(api.AccountRequest{By: "label:team"}, now).Rows
	if len(teams) != 2 || teams[0].VCPUSeconds != 18000 || teams[1].VCPUSeconds != 18000 {
		t.Errorf("the teams have %+v", teams)
	}
	sessions := b.Account(api.AccountRequest{By: "label:session"}, now)
	if last := sessions.Rows[len(sessions.Rows)-1]; sessions.VCPUSeconds != 36000 || !last.Other || int(last.VCPUSeconds)+len(sessions.Rows)-1 != 36000 {
		t.Errorf("%d sessions have %v s, and the last row is %+v", len(sessions.Rows), sessions.VCPUSeconds, last)
	}
}

func TestADamagedBookIsNamedAndNotOverwritten(t *testing.T) {
	home := layout.Home(t.TempDir())
	log := NewLog(home)
	must(t, log.run(start, Guest{CPUs: 1}))
	log.Close()
	must(t, os.WriteFile(home.Meter().Book(), []byte("{"), 0o600))
	_, unread := Read(home, start)
	for _, err := range []error{unread, Fold(home, start, 1)} {
		if err == nil || !strings.Contains(err.Error(), home.Meter().Book()) || problem.From(err).Hint == "" {
			t.Errorf("got %v", err)
		}
	}
	onlyLog(t, home)
}

func TestRequestsThatMeanNothingAreRefused(t *testing.T) {
	for _, req := range []api.AccountRequest{{By: "team"}, {By: "label:"}, {By: "label:team=red"}, {Since: start, Until: start.Add(-1)}} {
		if err := Check(req); !problem.Is(err, problem.Invalid) {
			t.Errorf("%+v gives %v", req, err)
		}
	}
}

// BenchmarkThrowaway is all that the meter writes for a short life, with its part of a fold.
func BenchmarkThrowaway(b *testing.B) {
	home, now := layout.Home(b.TempDir()), start
	for i := 1; b.Loop(); i++ {
		log, name := NewLog(home), fmt.Sprint("t", i)
		must(b, log.run(now, Guest{Subject{Workspace: name}, 1, units.GiB}))
		for range 100 {
			now = now.Add(shortestBeat)
			must(b, log.beat(now, 0, 0))
		}
		if log.Close(); i%1000 == 0 {
			must(b, Fold(home, now, 1))
		}
	}
}
