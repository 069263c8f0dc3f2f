package workspace

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

// listing describes workspaces. It waits for no operation and changes nothing.
type listing struct {
	*stateDir
	// last is the last list. Reading a workspace takes ten times as long as
	// seeing that its files are unchanged, and a host can have thousands.
	last atomic.Pointer[map[string]*listed]
}

// List describes every workspace, by name. It waits for no operation and no guest.
// The descriptions share their maps and slices with later ones, so they are only to be read.
func (l *listing) List() ([]api.Workspace, error) {
	all, err := l.names()
	list := make([]api.Workspace, 0, len(all))
	var before map[string]*listed
	if last := l.last.Load(); last != nil {
		before = *last
	}
	now, after := time.Now(), make(map[string]*listed, len(before))
	for _, name := range all {
		// The stamp comes first, so a change during the reading shows at the next look.
		stamp, settled := stampOf(l.home.Workspace(name), now)
		s := before[name]
		if s == nil || s.stamp != stamp || !atRest(s.info, now) {
			info, err := l.describe(name)
			if err != nil {
				continue // It has just been removed.
			}
			s = &listed{stamp, info}
		}
		if list = append(list, s.info); settled {
			after[name] = s
		}
	}
	l.last.Store(&after)
	return list, err
}

// listed is a description, and the stamp of the files that it was read from.
type listed struct {
	stamp stamp
	info  api.Workspace
}

// atRest says that a description changes only with the workspace's files.
func atRest(info api.Workspace, now time.Time) bool {
	return (info.State == api.Paused || info.State == api.Stopped) && info.Problem == "" &&
		(info.ExpiresAt == nil || now.Before(*info.ExpiresAt))
}

// A stamp changes whenever sbx writes a record, which it does by a rename, or
// starts a supervisor. It also shows an edit in place of the two vital records.
type stamp [4]unix.Timespec

// stampOf also says whether the last change is so old that the next one cannot
// get the same time, however coarse the file system's clock.
func stampOf(dir layout.Workspace, now time.Time) (s stamp, settled bool) {
	for i, path := range [...]string{string(dir), dir.Record(), string(dir.Machine()), dir.Machine().Record()} {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || now.Sub(time.Unix(stat.Ctim.Unix())) < 2*time.Second {
			return stamp{}, false
		}
		s[i] = stat.Ctim
	}
	return s, true
}

// Get describes one workspace.
func (l *listing) Get(name string) (api.Workspace, error) { return l.describe(name) }
