package workspace

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/layout"
	"sbx/pkg/api"
)

// List describes every workspace, by name. It waits for no operation and no guest.
// The descriptions share their maps and slices with later ones, so they are only to be read.
func (m *Manager) List() ([]api.Workspace, error) {
	all, err := m.names()
	list := make([]api.Workspace, 0, len(all))
	var before map[string]*sleeper
	if last := m.sleepers.Load(); last != nil {
		before = *last
	}
	now, asleep := time.Now(), make(map[string]*sleeper, len(before))
	for _, name := range all {
		// The stamp comes first, so a change during the reading shows at the next look.
		stamp, settled := stampOf(m.home.Workspace(name), now)
		s := before[name]
		if s == nil || s.stamp != stamp || !atRest(s.info, now) {
			info, err := m.Get(name)
			if err != nil {
				continue // It has just been removed.
			}
			s = &sleeper{stamp, info}
		}
		if list = append(list, s.info); settled {
			asleep[name] = s
		}
	}
	m.sleepers.Store(&asleep)
	return list, err
}

// sleepers is the last list. Reading a workspace takes ten times as long as
// seeing that its files are unchanged, and a host can have thousands.
type sleepers = atomic.Pointer[map[string]*sleeper]

type sleeper struct {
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
