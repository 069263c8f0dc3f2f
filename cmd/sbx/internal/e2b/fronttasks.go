package e2b

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/sessionproto"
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
	response, err := f.transport.RoundTrip(out)
	if err != nil {
		return "", err
	}
	return readLines(ctx, response)
}

// readLines gives the result of a task, and passes its progress to ctx.
func readLines(ctx context.Context, response *http.Response) (string, error) {
	defer response.Body.Close()
	defer io.Copy(io.Discard, response.Body) //nolint:errcheck // the result has been read
	decoder := json.NewDecoder(response.Body)
	if response.StatusCode != http.StatusOK {
		var refusal struct{ Message string }
		_ = decoder.Decode(&refusal) // the status says something
		return "", problem.New(problem.Unavailable, "the E2B server answered %s: %s", response.Status, refusal.Message)
	}
	for {
		var line sessionproto.Line[string]
		switch err := decoder.Decode(&line); {
		case err != nil:
			return "", problem.New(problem.Unavailable, "the E2B server went away: %w", err).Next("try again")
		case line.Error != nil:
			return "", line.Error
		case line.Result != nil:
			return *line.Result, nil
		case line.Progress != nil:
			progress.Report(ctx, progress.Event(*line.Progress))
		}
	}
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

// awaitLoan is for a node that has come since the tenant was prepared.
func (f *Front) awaitLoan(c *frontCall, node string) {
	if name := c.tenant.name; name != "" {
		_ = f.once(c.tenant.tag+"/"+node, func(ctx context.Context) error {
			_, err := f.task(ctx, node, new(tenant), lendTask, name)
			return err
		}).wait(c.ctx) // the tenant's daemon then builds its own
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
