package tui

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"sbx/pkg/api"
)

func TestMain(m *testing.M) {
	// The same cases at every run, unless the command line gives another seed.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func minute(n int) time.Time { return time.Date(2020, 1, 1, 0, n, 0, 0, time.UTC) }

// showing gives a model with no daemon behind it.
func showing(things ...any) *model {
	m := newModel(nil, Options{}, nil) //nolint:staticcheck // nothing that needs a context is started
	m.world = newWorld()
	for _, thing := range things {
		switch thing := thing.(type) {
		case api.Workspace:
			m.world.apply(api.Event{Type: api.EventWorkspace, Name: thing.Name, Workspace: &thing})
		case api.Event:
			m.world.apply(thing)
		case api.Forward:
			m.world.forwards = append(m.world.forwards, thing)
		case api.Snapshot:
			m.world.apply(api.Event{Type: api.EventSnapshot, Name: thing.Name, Snapshot: &thing})
		}
	}
	m.world.synced = true
	m.rearrange()
	return m
}

func (m *model) typed(keys string) {
	for _, r := range keys {
		m.Update(tea.KeyPressMsg{Code: r, Text: string(r)})
	}
}

func (m *model) names() string {
	var names []string
	for _, r := range m.rows {
		names = append(names, r.branches+r.name)
	}
	return strings.Join(names, "\n")
}

func TestTree(t *testing.T) {
	m := showing(
		api.Workspace{Name: "api", CreatedAt: minute(1)},
		api.Workspace{Name: "try-10", Parent: "api", CreatedAt: minute(2)},
		api.Workspace{Name: "try-2", Parent: "api", CreatedAt: minute(2), Labels: map[string]string{"team": "Web"}},
		api.Workspace{Name: "deep", Parent: "try-2", CreatedAt: minute(3)},
		api.Snapshot{Name: "api", Workspace: "api", CreatedAt: minute(3)},
		api.Workspace{Name: "review", Snapshot: "api", CreatedAt: minute(4)},
		api.Workspace{Name: "older", Parent: "api", CreatedAt: minute(0)},
		api.Snapshot{Name: "kept", Workspace: "gone", CreatedAt: minute(5)},
	)
	for _, step := range []struct{ keys, want string }{
		{"", "api\n├ try-2\n│ └ deep\n├ try-10\n└ api\n  └ review\nolder\nkept"},
		{"v", "api\ndeep\nolder\nreview\ntry-2\ntry-10"},
		{"/TRY team=web", "try-2"},
	} {
		if m.typed(step.keys); m.names() != step.want {
			t.Errorf("after %q:\n%s", step.keys, m.names())
		}
	}
}

func TestAQuestionKeepsItsSubject(t *testing.T) {
	m := showing(api.Workspace{Name: "b"}, api.Workspace{Name: "c"})
	m.typed("jd")
	m.world.workspaces["a"] = &api.Workspace{Name: "a"}
	if m.rearrange(); m.selected.name != "c" {
		t.Errorf("a new row moved the selection to %s", m.selected.name)
	}
	delete(m.world.workspaces, "c")
	m.rearrange()
	m.Update(tea.PasteMsg{Content: "y"})
	m.Update(tea.KeyPressMsg{Code: tea.KeyEnter})
	if screen := m.View().Content; len(m.operations) > 0 || !strings.Contains(screen, "Remove c and") {
		t.Errorf("%d operations, and the screen:\n%s", len(m.operations), screen)
	}
}

func TestEveryColumnFitsIn80(t *testing.T) {
	now := time.Now()
	m := showing(api.Workspace{
		Name: strings.Repeat("n", 63), State: api.Running, Isolation: "emulated-microvm", Repo: "git@example.com:acme/shop.git",
		Git:    []api.GitState{{Branch: "feature/a-long-branch", Ahead: 2, Dirty: 3}},
		IdleMS: 1, IdlePauseAt: new(now.Add(3*time.Hour + time.Second*30)), ExpiresAt: new(now.Add(49*time.Hour + time.Minute)),
		Activity: &api.Activity{MeasuredAt: &now, CPUPercent: 200, MemoryBytes: 3 << 29, Ports: []uint16{3000}},
	})
	line := strings.Split(ansi.Strip(m.View().Content), "\n")[2]
	if !regexp.MustCompile(`^>n+… +running +emulated +shop \S*… \+2 \*3 +200% +1.5G +3000 +3h +2d1h *$`).MatchString(line) {
		t.Errorf("got %q", line)
	}
}

func TestWhatRunsInAWorkspace(t *testing.T) {
	workspace := api.Workspace{Name: "api", State: api.Running, Services: []string{"db", "migrate"}}
	m := showing(workspace, api.Forward{Workspace: "api", Address: "localhost:3001", LocalPort: 3001, Port: 3000}, api.Forward{Workspace: "other", Port: 9},
		api.Event{Type: api.EventWorkload, Name: "api", Workload: &api.Workload{
			Processes: []api.Process{
				{ID: 1, Argv: []string{"make"}, Exit: &api.Exit{Code: 2}},
				{ID: 2, Session: "main", Argv: []string{"-bash"}, Foreground: []string{"vi", "a b"}, Clients: 1},
				{ID: 3, Argv: []string{"npm", "run", "dev"}},
				{ID: 4, Session: "psql", Argv: []string{"-bash"}},
			},
			Services: []api.Service{{Name: "db", State: api.ServiceRunning, Health: api.Healthy}, {Name: "migrate", State: api.ServiceExited, Exit: &api.Exit{}}},
		}})
	var attached string
	m.options.Attach = func(name, session string) *exec.Cmd {
		attached = name + " " + session
		return exec.Command("true")
	}
	expect := func(pattern string) {
		t.Helper()
		if screen := ansi.Strip(m.View().Content); !regexp.MustCompile("(?m)" + pattern).MatchString(screen) {
			t.Fatalf("want %s on:\n%s", pattern, screen)
		}
	}
	expect(`^ sessions +main \(vi 'a b'\) · psql \(bash\)\n jobs +3 npm run dev · 1 make exited\(2\)\n services +db healthy · migrate exited\(0\)\n forwards +localhost:3001 → 3000$`)
	m.typed("aj")
	expect(`^ session +main +attached +vi 'a b'\n>session +psql +detached +bash *\n job +3 +running`)
	if m.typed("a"); attached != "api psql" {
		t.Errorf("it attached to %q", attached)
	}
	m.typed("jd")
	expect(`End job 3 of api`)
	m.typed("n")

	workspace.State = api.Paused
	next := showing(workspace).world
	next.remember(m.world)
	m.world = next
	expect(`^>job +3 +paused .*\n job +1 +exited\(2\)`)
	m.world.apply(api.Event{Type: api.EventWorkspace, Name: "api", Workspace: &api.Workspace{Name: "api", State: api.Stopped}})
	expect(`It has no sessions`)
}

func TestOutputAsLines(t *testing.T) {
	if got := string(asLines([]byte("\x1b[32mok\x1b[m\r\n10%\r100%\nlast"))); got != "ok\n100%\nlast\n" {
		t.Errorf("got %q", got)
	}
}

func TestTimersForm(t *testing.T) {
	if req, err := parseTimers("+30m", "Stop", "off"); err != nil || req.ExtendMS != 1_800_000 || req.TTLMS != nil || *req.IdleMS != 0 || req.OnExpire != "stop" {
		t.Errorf("got %+v, %v", req, err)
	}
	for _, bad := range []string{"+", "30", "soon"} {
		if _, err := parseTimers(bad, "", ""); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

// Whatever the text, the size and the keys, the screen is filled exactly, shows
// every row once, and has no escape sequence but its own few styles.
func TestScreenProperties(t *testing.T) {
	pieces := []string{"a", "main", " ", "\x1b[2J", "\x1b]0;x\a", "\x1b[35m", "\r", "\n", "\t", "\u009b", "\xff", "\u202e", "日本語", "👩‍💻", `time=2020-01-01T00:00:00Z level=INFO msg=`, `"`}
	text := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 30), func(parts []string) string { return strings.Join(parts, "") })
	styles := map[bool]*regexp.Regexp{true: regexp.MustCompile("\x1b\\[(|[127]|3[12346])m"), false: regexp.MustCompile("\x1b\\[[127]?m")}
	rapid.Check(t, func(t *rapid.T) {
		var things []any
		for i := range rapid.IntRange(0, 12).Draw(t, "rows") {
			name, parent, at := fmt.Sprint("w", i), fmt.Sprint("w", rapid.IntRange(0, 12).Draw(t, "parent")), minute(rapid.IntRange(0, 20).Draw(t, "made"))
			things = append(things, api.Snapshot{Name: name, Workspace: parent, CreatedAt: at, Repo: text.Draw(t, "repo")}, api.Workspace{
				Name: name, Parent: parent, CreatedAt: at, State: api.Running, Services: []string{"db"}, Repo: "r", Ref: text.Draw(t, "ref"), Problem: text.Draw(t, "problem"),
				Labels: map[string]string{"k": text.Draw(t, "label")}, Git: []api.GitState{{Branch: text.Draw(t, "branch"), Dirty: i, Problem: text.Draw(t, "git")}},
			})
		}
		rows := len(things)
		for i := range rows / 2 {
			name := fmt.Sprint("w", i)
			things = append(things, api.Forward{Workspace: name, Port: i, Problem: text.Draw(t, "forward")}, api.Event{Type: api.EventWorkload, Name: name, Workload: &api.Workload{
				Processes: []api.Process{{ID: 1, Session: text.Draw(t, "session"), Argv: []string{text.Draw(t, "command")}}},
				Services:  []api.Service{{Name: "db", State: api.ServiceState(text.Draw(t, "state")), Problem: text.Draw(t, "trouble")}},
			}})
		}
		m := showing(things...)
		if len(m.rows) != rows {
			t.Fatalf("%d rows for %d things", len(m.rows), rows)
		}
		m.style.color = rapid.Bool().Draw(t, "color")
		m.Update(tea.WindowSizeMsg{Width: rapid.IntRange(0, 160).Draw(t, "width"), Height: rapid.IntRange(0, 50).Draw(t, "height")})
		log := &tail{stop: func() {}}
		log.read(strings.NewReader(text.Draw(t, "log")+"\n"), nil)
		for _, key := range rapid.SliceOfN(rapid.SampledFrom([]rune("jkgGvcfstdl/?nwa")), 1, 8).Draw(t, "keys") {
			if key == 'l' && m.screen == insideScreen {
				continue // it would ask the daemon
			}
			m.log = log
			m.typed(string(key))
			m.Update(tea.PasteMsg{Content: text.Draw(t, "paste")})
			m.say(red, text.Draw(t, "error"))
			m.log = log
			lines := strings.Split(styles[m.style.color].ReplaceAllString(m.View().Content, ""), "\n")
			if len(lines) != m.height {
				t.Fatalf("%d lines on a screen of %d", len(lines), m.height)
			}
			for _, line := range lines {
				if ansi.StringWidth(line) > m.width || strings.ContainsFunc(line, unicode.IsControl) || strings.Contains(line, "\u202e") {
					t.Fatalf("in %d columns: %q", m.width, line)
				}
			}
		}
	})
}
