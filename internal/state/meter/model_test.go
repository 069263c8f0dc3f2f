package meter

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func accountOf(t testing.TB, home layout.Home, req api.AccountRequest, now time.Time) api.Account {
	t.Helper()
	book, err := Read(home, now)
	must(t, err)
	return book.Account(req, now)
}

func expectNear(t *testing.T, what string, got api.Consumption, want amounts) {
	t.Helper()
	for i, v := range amountsOf(got) {
		if rounding := []float64{2e-3, 2e-3, 1e-9, 1}[i]; math.Abs(v-want[i]) > rounding+want[i]*1e-7 {
			t.Fatalf("%s: got %v, want %v", what, amountsOf(got), want)
		}
	}
}

// A modelBox is a workspace, or with no CPUs a snapshot.
type modelBox struct {
	Holding
	cpus int
	log  *Log // nil while it sleeps
}

// A model integrates the use as time passes, where the meter puts it together afterwards from what each process wrote.
type model struct {
	*rand.Rand
	t      *testing.T
	home   layout.Home
	now    time.Time
	daemon *Log
	boxes  []*modelBox
	serial int
	// truth has the sums by the By of a request, and then by group.
	truth map[string]map[string]amounts
}

func (m *model) charge(s Subject, used amounts) {
	for by, group := range map[string]string{"": "", ByWorkspace: s.Workspace, "label:team": s.Labels["team"]} {
		m.truth[by][group] = m.truth[by][group].plus(used)
	}
}

func (m *model) pass(d time.Duration) {
	m.now = m.now.Add(d)
	paid := map[string]bool{"base": true}
	for _, b := range m.boxes { // oldest first
		var used amounts
		for name, bytes := range b.Files {
			if !paid[name] {
				paid[name], used[storage] = true, used[storage]+float64(bytes)/(1<<30)*d.Hours()
			}
		}
		if b.log != nil {
			sent := m.Int64N(3) * m.Int64N(1<<20)
			used[cpu], used[memory], used[egress] = float64(b.cpus)*d.Seconds(), 0.5*d.Seconds(), float64(sent)
			must(m.t, b.log.beat(m.now, sent, 0))
		}
		m.charge(b.Subject, used)
	}
}

func (m *model) name(stem string) string {
	m.serial++
	return fmt.Sprint(stem, m.serial)
}

// labels are bulky, so that logs are ended and the book is compacted within a short test.
func (m *model) labels() map[string]string {
	return map[string]string{"team": []string{"", "red", "blue"}[m.IntN(3)], "job": m.name(strings.Repeat("j", 6000))}
}

func (m *model) report(b *modelBox) {
	if b.log == nil {
		must(m.t, m.daemon.Hold(m.now, b.Holding))
		return
	}
	must(m.t, b.log.run(m.now, Guest{b.Subject, b.cpus, units.GiB / 2}))
	must(m.t, b.log.Hold(m.now, b.Holding))
}

func (m *model) add(files map[string]int64, cpus int) {
	name := m.name("w")
	b := &modelBox{Holding: Holding{Holder: name, Subject: Subject{name, m.labels()}, Files: maps.Clone(files), Rank: int64(m.serial)}, cpus: cpus}
	b.Files[m.name("f")] = m.Int64N(units.GiB)
	m.boxes = append(m.boxes, b)
	m.report(b)
}

// end is a kill half of the time.
func (m *model) end(b *modelBox) {
	if b.log != nil {
		if m.IntN(2) == 0 {
			must(m.t, b.log.run(m.now, Guest{}))
		}
		b.log.Close()
		b.log = nil
	}
}

// fold is killed between its write and its deletions half of the time.
func (m *model) fold() {
	logs, err := findLogs(m.home, m.now)
	must(m.t, err)
	ended := map[string][]byte{}
	for _, log := range logs {
		if !log.live {
			ended[log.path], _ = os.ReadFile(log.path)
		}
	}
	must(m.t, Fold(m.home, m.now, 0))
	for path, text := range ended {
		if m.IntN(2) == 0 {
			must(m.t, os.WriteFile(path, text, 0o600))
		}
	}
}

func (m *model) step() {
	if len(m.boxes) < 3 {
		m.add(map[string]int64{"base": units.GiB}, 1+m.IntN(4))
		return
	}
	at := m.IntN(len(m.boxes))
	switch b, choice := m.boxes[at], m.IntN(40); {
	case choice < 8 && b.log == nil && b.cpus > 0:
		b.log = NewLog(m.home)
		m.report(b)
	case choice < 13:
		m.end(b)
	case choice < 18 && len(m.boxes) < 10:
		m.add(b.Files, m.IntN(3))
	case choice < 24:
		b.Files = maps.Clone(b.Files)
		delete(b.Files, slices.Sorted(maps.Keys(b.Files))[m.IntN(len(b.Files))])
		b.Files[m.name("f")] = m.Int64N(units.GiB)
		m.report(b)
	case choice < 29:
		b.Labels = m.labels()
		m.report(b)
	case choice < 32:
		m.end(b)
		must(m.t, m.daemon.Hold(m.now, Holding{Holder: b.Holder}))
		b.Holder = m.name("renamed")
		b.Workspace = b.Holder
		m.report(b)
	case choice < 37:
		m.end(b)
		must(m.t, m.daemon.Hold(m.now, Holding{Holder: b.Holder}))
		m.boxes = slices.Delete(m.boxes, at, at+1)
	case choice < 39:
		m.daemon.Close()
		m.daemon = NewLog(m.home)
	default:
		m.fold()
	}
}

func (m *model) check() {
	book, err := Read(m.home, m.now)
	must(m.t, err)
	expectNear(m.t, "the counters", book.Total(m.now), m.truth[""][""])
	for by, groups := range m.truth {
		account := book.Account(api.AccountRequest{By: by}, m.now)
		expectNear(m.t, "the total by "+by, account.Consumption, m.truth[""][""])
		rows := map[string]api.Consumption{}
		for _, row := range account.Rows {
			rows[row.Group] = row.Consumption
		}
		for group, want := range groups {
			expectNear(m.t, by+" "+group, rows[group], want)
		}
	}
	packed, err := book.Copy(m.now)
	must(m.t, err)
	copied, _, err := ReadCopy(packed)
	must(m.t, err)
	expectNear(m.t, "a copy, a year later", copied.Total(m.now.AddDate(1, 0, 0)), m.truth[""][""])
	// Any two times that meet have all of it between them.
	cut := m.now.Add(-time.Duration(m.Int64N(int64(200 * 24 * time.Hour))))
	both := Merge(book.Account(api.AccountRequest{Until: cut}, m.now), book.Account(api.AccountRequest{Since: cut}, m.now))
	expectNear(m.t, "before and after "+cut.String(), both.Consumption, m.truth[""][""])
}

func TestTheSumsFollowAModelAmidKills(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &model{Rand: rand.New(rand.NewPCG(seed, 1)), t: t, home: layout.Home(t.TempDir()), now: time.Date(2026, 1, 30, 22, 0, 0, 0, time.UTC)}
			m.daemon, m.truth = NewLog(m.home), map[string]map[string]amounts{"": {}, ByWorkspace: {}, "label:team": {}}
			must(t, m.daemon.Hold(m.now, Holding{Holder: "bases/b", Files: map[string]int64{"base": units.GiB}, Rank: Free}))
			for i := 1; i <= 400; i++ {
				m.step()
				m.pass(time.Duration(math.Pow(10, 6+9.5*m.Float64()))) // from a millisecond to a month
				if i%100 == 0 {
					m.check()
				}
			}
			for _, b := range m.boxes {
				m.end(b)
			}
			m.daemon.Close()
			must(t, Fold(m.home, m.now, 0))
			m.check()
			book, err := load(m.home)
			must(t, err)
			if left, _ := filepath.Glob(m.home.Meter().Logs() + "/*"); len(left) > 0 || len(book.periods) < 10 {
				t.Errorf("%d logs are left, and the book has %d periods", len(left), len(book.periods))
			}
		})
	}
}
