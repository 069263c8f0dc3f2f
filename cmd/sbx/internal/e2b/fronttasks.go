package e2b

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

// atOnce bounds the nodes that one call asks at a time.
const atOnce = 64

// task has a backend do something for the front itself.
func (f *Front) task(ctx context.Context, node string, t *tenant, task string, req any) (string, error) {
	ctx, stop := f.onNode(ctx, node)
	defer stop()
	body, _ := json.Marshal(req) // strings and numbers cannot fail
	out, err := http.NewRequestWithContext(ctx, http.MethodPost, "/", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	direct(out, node, t, mandate{Task: task})
	response, err := f.transport.RoundTrip(out) //nolint:bodyclose // readLines closes it
	if err != nil {
		return "", err
	}
	return readLines(ctx, response)
}

// EnsureKey is [Keys.Ensure] for a tenant of a single host, whose files only its own daemon writes.
func (f *Front) EnsureKey(ctx context.Context, name string, req api.TokenRequest) (string, error) {
	return f.task(ctx, "", &tenant{name: name}, keyTask, req)
}

// Prepare is [Server.Prepare] wherever a tenant's sandbox could be made. What fails is told to ctx as a notice.
func (f *Front) Prepare(ctx context.Context, name string) error {
	t, err := f.directory.read(name)
	if err != nil {
		return err
	}
	nodes := []string{""}
	if f.Cluster != nil {
		nodes = f.liveNodes()
	}
	failures := make([]error, len(nodes))
	var all errgroup.Group
	all.SetLimit(atOnce)
	for i, node := range nodes {
		all.Go(func() error {
			heard := ctx
			if i > 0 {
				heard = progress.With(ctx, func(progress.Event) {}) // they all take the same steps
			}
			if node != "" && name != "" {
				_, _ = f.task(heard, node, new(tenant), lendTask, name) // the tenant's daemon then builds its own
			}
			_, failures[i] = f.task(heard, node, t, prepareTask, nil)
			return nil
		})
	}
	_ = all.Wait()
	for i, err := range failures {
		if where := " on " + nodes[i]; err != nil && ctx.Err() == nil {
			if nodes[i] == "" {
				where = ""
			}
			progress.Notice(ctx, "the template of a plain sandbox is not ready%s, and the first create tries again: %v", where, err)
		}
	}
	return context.Cause(ctx)
}

// awaitLoan is for a node that has come since the tenant was prepared. The build outlives a create that gives up.
func (f *Front) awaitLoan(c *frontCall, node string) {
	if c.tenant.name == "" {
		return
	}
	done, asked := f.loans.LoadOrStore(node+"/"+c.tenant.tag, make(chan struct{}))
	if !asked {
		go func() {
			defer close(done.(chan struct{}))
			if _, err := f.task(context.Background(), node, new(tenant), lendTask, c.tenant.name); err != nil {
				f.loans.Delete(node + "/" + c.tenant.tag)
			}
		}()
	}
	select {
	case <-done.(chan struct{}):
	case <-c.ctx.Done():
	}
}

// askForSigner has the operator's daemon on each node search its tenants.
func (f *Front) askForSigner(c *call) string {
	ctx, cancel := timeouts.Within(c.ctx, 10*time.Second)
	defer cancel()
	found := make(chan string, 1)
	var all errgroup.Group
	all.SetLimit(atOnce)
	for _, node := range f.liveNodes() {
		all.Go(func() error {
			out, err := http.NewRequestWithContext(ctx, c.Method, c.URL.RequestURI(), nil)
			if err != nil {
				return err
			}
			// The answer to a HEAD has no body, and a signature is the same for a GET.
			if out.Method == http.MethodHead {
				out.Method = http.MethodGet
			}
			direct(out, node, new(tenant), mandate{Task: signerTask})
			response, err := f.transport.RoundTrip(out)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			var id string
			if json.NewDecoder(response.Body).Decode(&id) == nil && id != "" {
				select {
				case found <- id:
					cancel()
				default:
				}
			}
			return nil
		})
	}
	_ = all.Wait() // a node that does not answer has no sandbox that could be reached
	close(found)
	return <-found
}
