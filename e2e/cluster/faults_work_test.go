package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sbx/e2e/internal/journal"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// A writer is the user of one workspace, with a client for each router.
type writer struct {
	tenant, name string
	clients      []*client.Client
	model        journal.Model
	// rebooted says that a write has found the workspace's process gone.
	rebooted bool

	acknowledged atomic.Int64
	failure      atomic.Value
	// told says that a notice has given the age of a backup.
	told atomic.Bool
}

func (w *writer) object() string { return strings.TrimPrefix(w.tenant+"."+w.name, ".") }

// write gives the journal as it was afterwards.
func (w *writer) write(ctx context.Context, t testing.TB, c *client.Client) (string, error) {
	n := w.model.Next()
	out, err := runScript(ctx, c, w.name, fmt.Sprintf(`echo %d >>journal; cat journal; sync journal .
		pgrep -x sleep >/dev/null || { echo rebooted; setsid sleep 1000000 >/dev/null 2>&1 & until pgrep -x sleep >/dev/null; do :; done; }`, n))
	if err != nil {
		w.failure.Store(err.Error())
		return "", err
	}
	file, rebooted := strings.CutSuffix(out, "rebooted\n")
	w.rebooted = w.rebooted || rebooted
	if err := w.model.Acknowledge(n, file, time.Now()); err != nil {
		t.Errorf("%s: %v", w.object(), err)
	}
	w.acknowledged.Add(1)
	return file, nil
}

func (w *writer) work(ctx context.Context, r *round, random *rand.Rand) {
	for ; ctx.Err() == nil; time.Sleep(time.Duration(50+random.IntN(200)) * time.Millisecond) {
		at := random.IntN(len(w.clients))
		// A call into a partition would hold the writer up for the whole round.
		exempt, patience := true, 5*time.Second
		if r.routerDown && r.Routers[at] == r.router {
			patience = 500 * time.Millisecond
		} else if r.harmless {
			exempt, patience = false, time.Minute
		}
		limited, cancel := timeouts.Within(ctx, patience)
		_, err := w.write(limited, r.T, w.clients[at])
		if err == nil && random.IntN(25) == 0 {
			_, err = w.clients[at].Pause(limited, w.name)
		}
		if cancel(); err != nil && !exempt && ctx.Err() == nil {
			r.T.Errorf("%s: %s cannot be reached through %s: %v", r.name, w.object(), r.Routers[at].Name, err)
		}
	}
}

// churn creates, forks, renames and removes while faults begin. It gives whether each name must exist in the end, where its replies have settled that.
func (x *trial) churn(ctx context.Context, workers *sync.WaitGroup) map[string]bool {
	x.made++
	c, exists := x.writers[0].clients[x.random.IntN(len(x.Routers))], map[string]bool{}
	made, forked, renamed := fmt.Sprint("made-", x.made), fmt.Sprint("forked-", x.made), fmt.Sprint("renamed-", x.made)
	workers.Go(func() {
		if _, err := c.Create(ctx, api.CreateRequest{Name: made}); err != nil {
			return
		}
		exists[made] = true
		children, err := c.Fork(ctx, made, api.ForkRequest{Name: forked})
		if err != nil {
			return
		}
		exists[children[0].Name] = true
		delete(exists, made)
		if _, err := c.Rename(ctx, made, api.RenameRequest{Name: renamed}); err != nil {
			return
		}
		exists[made], exists[renamed] = false, true
		delete(exists, children[0].Name)
		if c.Remove(ctx, children[0].Name, api.RemoveRequest{Force: true}) == nil {
			exists[children[0].Name] = false
		}
	})
	return exists
}
