package workspace

import (
	"context"
	"sync"
	"time"

	"sbx/gitsync"
	"sbx/internal/proto/caller"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/layout"
)

// maxLogins bounds the daemon's memory of them. The one used longest ago goes first.
const maxLogins = 1024

// logins remember, by grant, what a create authenticated with, so that a
// workspace has that again after a pause. They go with the daemon.
type logins struct {
	mu    sync.Mutex
	known map[string]usedLogin
}

type usedLogin struct {
	gitsync.Login
	at time.Time
}

// keep lays login over what is known for the grant, and gives the result.
func (l *logins) keep(grant string, login gitsync.Login) gitsync.Login {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old, found := l.known[grant]; found {
		login = gitsync.Login{Env: caller.Merge(old.Env, login.Env), Credentials: old.Credentials}
	} else if l.known == nil {
		l.known = map[string]usedLogin{}
	}
	l.known[grant] = usedLogin{login, time.Now()}
	if len(l.known) > maxLogins {
		oldest := grant
		for id, other := range l.known {
			if other.at.Before(l.known[oldest].at) {
				oldest = id
			}
		}
		delete(l.known, oldest)
	}
	return login
}

func (l *logins) seal(home layout.Home, grant checkouts.Grant) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return checkouts.Seal(home, grant)
}

// login adds the caller's environment to what is known for the workspace, and gives the result.
func (s *stateDir) login(ctx context.Context, w *workspace) gitsync.Login {
	if w.record.Git.ID == "" {
		return gitsync.Login{}
	}
	return s.logins.keep(w.record.Git.ID, gitsync.Login{Env: caller.Env(ctx)})
}
