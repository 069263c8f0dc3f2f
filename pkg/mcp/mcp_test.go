package mcp

import (
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"

	"sbx/pkg/api"
)

func TestEveryToolKeepsToTheScopeAndThePolicy(t *testing.T) {
	a := connect(t, Options{MaxWorkspaces: 9})
	for tool, rest := range map[string]args{
		"exec": {"command": "true"}, "read_file": {"path": "f"}, "write_file": {"path": "f", "content": ""},
		"edit_file": {"path": "f", "old_text": "a", "new_text": "b"}, "preview_url": {"port": 80},
		"snapshot": {}, "fork": {}, "restore": {"snapshot": "mine"},
		"start_job": {"command": "true"}, "poll_job": {"job": 1}, "kill_job": {"job": 1}, "list_jobs": {},
		"list_files": {}, "glob": {"pattern": "*"}, "search": {"pattern": "a"}, "run_code": {"code": "1"},
		"screenshot": {}, "click": {"x": 0, "y": 0}, "type": {"text": "a"}, "key": {"keys": "a"}, "scroll": {"x": 0, "y": 0, "direction": "up"},
	} {
		in := func(name string) args {
			all := maps.Clone(rest)
			all["workspace"] = name
			return all
		}
		a.wantPassedOn(tool, in("mine"))
		for _, name := range []string{"old", "theirs", "users", "missing"} {
			a.wantRefused(tool, in(name))
		}
	}
	for _, name := range []string{"old", "theirs", "users"} {
		a.wantRefused("create", args{"snapshot": name})
		a.wantRefused("restore", args{"workspace": "mine", "snapshot": name})
	}
	var all listed
	if a.do("list", args{}, &all); len(all.Workspaces) != 2 || len(all.Snapshots) != 2 {
		t.Errorf("the list is %+v", all)
	}
	for tool, field := range map[string]string{"remove": "workspace", "remove_snapshot": "snapshot"} {
		a.wantRefused(tool, args{field: "theirs"})
		a.wantPassedOn(tool, args{field: "old"})
	}
}

func TestAHiddenWorkspaceLooksMissing(t *testing.T) {
	a := connect(t, Options{})
	hidden := a.call("fork", args{"workspace": "users"}, nil)
	a.with(func(s *stubState) { delete(s.workspaces, "users") })
	if missing := a.call("fork", args{"workspace": "users"}, nil); hidden != missing {
		t.Errorf("%q differs from %q", hidden, missing)
	}
	connect(t, Options{All: true}).wantPassedOn("read_file", args{"workspace": "users", "path": "f"})
}

func TestCreateTakesNothingOfTheHostFromTheAgent(t *testing.T) {
	a := connect(t, Options{MaxWorkspaces: 9, Workspace: api.CreateRequest{Repo: "/users/repo", Setup: api.Setup{Trust: true}, Containment: api.Containment{Egress: api.Egress{Mode: api.EgressNone}}}})
	for _, in := range []args{
		{"repo": "/other/repo"}, {"repo": "file:///other/repo"}, {"repo": "git@example.com:a/b"}, {"ref": "pushed-by-the-agent"},
		{"template": "private"}, {"snapshot": "mine", "template": "go"}, {"egress": "open"},
	} {
		a.wantRefused("create", in)
	}
	a.do("create", args{"name": "new", "template": "go"}, nil)
	a.with(func(s *stubState) {
		if c := s.created; c.Template != "go" || c.Repo != "/users/repo" || c.Egress.Mode != api.EgressNone {
			t.Errorf("it asked for %+v", c)
		}
	})
	a.wantPassedOn("snapshot", args{"workspace": "new"})
}

func TestACreateThatFailsLaterIsUndone(t *testing.T) {
	a := connect(t, Options{MaxWorkspaces: 9, Workspace: api.CreateRequest{Repo: "/users/repo"}})
	for _, in := range []args{{"name": "new", "offline": true}, {"name": "new", "repo": "https://example.com/a/b.git"}} {
		if failure := a.call("create", in, nil); !strings.Contains(failure, "cause") || !strings.Contains(failure, "remedy") {
			t.Errorf("the daemon's error became %q", failure)
		}
		a.with(func(s *stubState) {
			// A repository that the agent names is cloned in the guest, without the host's credentials.
			if _, left := s.workspaces["new"]; left || (s.created.Repo == "") != (in["repo"] != nil) {
				t.Errorf("%v: left is %v, and the host cloned %q", in, left, s.created.Repo)
			}
		})
	}
}

func TestTheLimits(t *testing.T) {
	a := connect(t, Options{MaxWorkspaces: 4})
	a.wantPassedOn("fork", args{"workspace": "mine", "count": 2})
	a.wantRefused("fork", args{"workspace": "mine", "count": 3})
	a.wantRefused("exec", args{"workspace": "mine", "command": "true", "timeout_seconds": maxTimeout + 1})
	var all sync.WaitGroup
	for i := range 5 {
		all.Go(func() { a.call("create", args{"name": "w" + strconv.Itoa(i)}, nil) })
	}
	all.Wait()
	a.with(func(s *stubState) {
		for range maxListed {
			s.snapshots = append(s.snapshots, api.Snapshot{Labels: s.workspaces["mine"].Labels})
		}
	})
	a.wantRefused("snapshot", args{"workspace": "mine"})
	var list listed
	if a.do("list", args{}, &list); len(list.Workspaces) != 4 || len(list.Snapshots) != maxListed || !list.Truncated {
		t.Errorf("%d workspaces and %d snapshots are listed; truncated is %v", len(list.Workspaces), len(list.Snapshots), list.Truncated)
	}
}

func TestALongFileIsReadInWholeCharacters(t *testing.T) {
	a, want := connect(t, Options{}), strings.Repeat("€", maxRead/2)
	a.do("write_file", args{"workspace": "mine", "path": "f", "content": want}, nil)
	var first, second contents
	a.do("read_file", args{"workspace": "mine", "path": "/repo/f"}, &first)
	a.do("read_file", args{"workspace": "mine", "path": "f", "offset": first.NextOffset}, &second)
	if !first.Truncated || second.Truncated || len(first.Content) > maxRead || first.Content+second.Content != want {
		t.Errorf("the parts have %d and %d of %d bytes", len(first.Content), len(second.Content), len(want))
	}
	a.do("write_file", args{"workspace": "mine", "path": "f", "content": "a\x00b"}, nil)
	if a.call("read_file", args{"workspace": "mine", "path": "f"}, nil) == "" {
		t.Error("a binary file was read as text")
	}
}

func TestEdits(t *testing.T) {
	a := connect(t, Options{})
	for _, c := range []struct {
		text, from, to string
		all            bool
		want           string // the text, if the edit is refused
	}{
		{"a b", "a", "c", false, "c b"},
		{"a a", "a", "c", false, "a a"},
		{"a a", "a", "c", true, "c c"},
		{"a b", "x", "c", false, "a b"},
		{"a b", "", "c", true, "a b"},
		{"a\r\nb\r\n", "a\nb", "c\nd", false, "c\r\nd\r\n"},
		{"a\r\nb\n", "b\n", "c\n", false, "a\r\nc\n"},
		{strings.Repeat("a", 5000), "a", strings.Repeat("b", 5000), true, strings.Repeat("a", 5000)},
	} {
		a.with(func(s *stubState) { s.files["/f"] = c.text })
		failure := a.call("edit_file", args{"workspace": "mine", "path": "/f", "old_text": c.from, "new_text": c.to, "all": c.all}, nil)
		a.with(func(s *stubState) {
			if s.files["/f"] != c.want || (failure != "") != (c.want == c.text) {
				t.Errorf("%.20q with %.20q for %q became %.20q: %s", c.text, c.to, c.from, s.files["/f"], failure)
			}
		})
	}
}
