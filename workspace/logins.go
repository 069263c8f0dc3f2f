package workspace

import (
	"context"
	"os"
	"sync"
	"time"

	"sbx/gitsync"
	"sbx/internal/proto/caller"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/layout"
	"sbx/workspace/internal/gitlogin"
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

// begin remembers the login of a create.
func (l *logins) begin(grant string, login gitsync.Login) {
	if login.Env == nil {
		login.Env = os.Environ()
	}
	login.Env = gitlogin.Allowed(login.Env)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.store(grant, login)
}

// keep adds a later command's credentials to what is known for the grant, and gives the result.
func (l *logins) keep(grant string, command []string) gitsync.Login {
	l.mu.Lock()
	defer l.mu.Unlock()
	login := l.known[grant].Login
	if login.Env == nil {
		login.Env = gitlogin.Usual()
	}
	login.Env = gitlogin.Keep(login.Env, command)
	l.store(grant, login)
	return login
}

func (l *logins) store(grant string, login gitsync.Login) {
	if l.known == nil {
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
}

func (l *logins) seal(home layout.Home, grant checkouts.Grant) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return checkouts.Seal(home, grant)
}

// login adds the caller's credentials to what is known for the workspace, and gives the result.
func (s *stateDir) login(ctx context.Context, w *workspace) gitsync.Login {
	if w.record.Git.ID == "" {
		return gitsync.Login{}
	}
	return s.logins.keep(w.record.Git.ID, caller.Env(ctx))
}
