package mcp

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// stall has the daemon sit on the first request whose method and path end so, while meanwhile runs.
func (a agent) stall(method, path string, call, meanwhile func()) {
	arrived, resume := make(chan struct{}), make(chan struct{})
	var once sync.Once
	a.with(func(s *stubState) {
		s.before = func(r *http.Request) {
			first := false
			if r.Method == method && strings.HasSuffix(r.URL.Path, path) {
				once.Do(func() { first = true })
			}
			if first {
				close(arrived)
				<-resume
			}
		}
	})
	var stalled sync.WaitGroup
	stalled.Go(call)
	<-arrived
	meanwhile()
	close(resume)
	stalled.Wait()
}

func TestAStuckEditHoldsUpOnlyItsOwnWorkspace(t *testing.T) {
	a := connect(t, Options{All: true})
	a.with(func(s *stubState) { s.files["/f"], s.files["/g"] = "0 1 2 3 4 5", "a" })
	edit := func(workspace, path, from, to string) {
		a.do("edit_file", args{"workspace": workspace, "path": path, "old_text": from, "new_text": to}, nil)
	}
	var queued sync.WaitGroup
	a.stall("PUT", "/mine/file", func() { edit("mine", "/f", "0", "x") }, func() {
		for i := range 5 {
			queued.Go(func() { edit("mine", "/f", strconv.Itoa(i+1), "x") })
		}
		edit("users", "/g", "a", "b")
	})
	queued.Wait()
	a.with(func(s *stubState) {
		if s.files["/f"] != "x x x x x x" || s.files["/g"] != "b" {
			t.Errorf("the files are %q", s.files)
		}
	})
}

func TestASlowCreateHoldsUpNoOtherAndCountsTowardsTheLimit(t *testing.T) {
	a := connect(t, Options{MaxWorkspaces: 4})
	var last sync.WaitGroup
	a.stall("POST", "/workspaces", func() { a.do("create", args{"name": "slow"}, nil) }, func() {
		a.wantPassedOn("snapshot", args{"workspace": "mine"})
		a.do("create", args{"name": "quick"}, nil)
		last.Go(func() {
			if failure := a.call("create", args{"name": "extra"}, nil); !strings.Contains(failure, "the limit is 4") {
				t.Errorf("one too many gave %q", failure)
			}
		})
	})
	last.Wait()
}
