package node

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/node/keeper"
	"sbx/cmd/sbx/internal/principal"
	"sbx/gitsync"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// maxForks is the daemon's limit, beyond which nothing is reserved for it to refuse.
const maxForks = 100

// naming serves a call that gives names. reserve takes them, and writes those that it chooses into the request.
// It reserves nothing for a call that the daemon is sure to refuse, and leaves the words to that.
func naming[Request any](f *front, w http.ResponseWriter, r *http.Request, reserve func(*reservation, *Request) error) {
	var req Request
	who := principal.Of(r.Context())
	res := &reservation{node: f.node, ctx: r.Context(), who: who, releases: map[string]func(){}}
	defer res.release()
	if key := r.Header.Get(sessionproto.KeyHeader); key != "" {
		res.attempt = fmt.Sprintf("%.16x", sha256.Sum256([]byte(who.Token+"\x00"+key)))
	}
	err := daemon.Decode(w, r, &req)
	if err == nil && !who.ReadOnly {
		err = reserve(res, &req)
	}
	var body []byte
	if err == nil {
		body, err = json.Marshal(req)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	reply := hold(w)
	reply.take(func() { f.forward(reply, r) })
	if reply.failure() != nil {
		res.undo()
	}
	reply.release()
}

func (f *front) create(w http.ResponseWriter, r *http.Request) {
	naming(f, w, r, func(res *reservation, req *api.CreateRequest) (err error) {
		switch req.Name = cmp.Or(req.Name, res.who.Workspace); {
		case req.Lease != "" && req.Name == "":
			// A repeat must ask the daemon for the same.
			unique := cmp.Or(res.attempt, strings.ToLower(rand.Text()))[:8]
			req.Name = names.WithSuffix(stemOf(*req), "-"+unique+"-"+cluster.Tag(f.Name))
		case req.Lease != "":
			return res.avoid(req.Name)
		case req.Name != "":
			return res.take(req.Name)
		default:
			req.Name, err = res.takeFree(stemOf(*req))
		}
		return err
	})
}

// stemOf is the name that a daemon would choose if it were free.
func stemOf(req api.CreateRequest) string {
	source, project := strings.TrimSuffix(strings.TrimRight(gitsync.Redact(req.Repo), "/"), ".git"), ""
	if len(req.Compose.Files) > 0 {
		if project = req.Compose.Files[0]; slices.Contains([]string{".yml", ".yaml"}, filepath.Ext(project)) {
			project = filepath.Dir(project)
		}
	}
	return cmp.Or(names.Slug(req.From), names.Slug(source[strings.LastIndexAny(source, "/:")+1:]), names.Slug(filepath.Base(project)), "box")
}

func (f *front) fork(w http.ResponseWriter, r *http.Request) {
	parent := r.PathValue("name")
	naming(f, w, r, func(res *reservation, req *api.ForkRequest) (err error) {
		switch first := max(req.FirstNumber, 1); {
		case req.Count < 0 || req.Count > maxForks || req.FirstNumber < 0 || res.who.Workspace != "" || !res.has(parent):
			return nil
		case req.Name == "":
			req.Count = max(req.Count, 1)
			req.Name, req.FirstNumber, err = res.takeRun(parent, first, req.Count)
			return err
		case req.Count == 0:
			return res.take(req.Name)
		default:
			return res.take(numbered(req.Name, first, req.Count)...)
		}
	})
}

func (f *front) rename(w http.ResponseWriter, r *http.Request) {
	from := r.PathValue("name")
	naming(f, w, r, func(res *reservation, req *api.RenameRequest) error {
		switch c, err := f.daemons.Get(res.ctx, res.who.Tenant, from); {
		case req.Name == from || problem.Is(err, problem.NotFound):
			return nil
		case err != nil:
			return err
		case c.Throwaway:
			return res.avoid(req.Name)
		}
		return res.take(req.Name)
	})
}

func (f *front) keep(w http.ResponseWriter, r *http.Request) {
	naming(f, w, r, func(res *reservation, _ *struct{}) error {
		c, err := f.daemons.Get(res.ctx, res.who.Tenant, r.PathValue("name"))
		if err != nil || !c.Throwaway {
			return unlessMissing(err)
		}
		return res.take(c.Name)
	})
}

func (f *front) undelete(w http.ResponseWriter, r *http.Request) {
	which := r.PathValue("name")
	naming(f, w, r, func(res *reservation, req *api.UndeleteRequest) error {
		var all []api.RemovedWorkspace
		err := f.daemons.call(res.who.Tenant, func(c *client.Client) (err error) {
			all, err = c.Removed(res.ctx)
			return err
		})
		at := slices.IndexFunc(all, func(kept api.RemovedWorkspace) bool { return kept.ID == which || kept.Name == which })
		if at < 0 {
			return err
		}
		name := cmp.Or(req.As, all[at].Name)
		if err = res.take(name); problem.Is(err, problem.Exists) {
			return problem.From(err).Next("bring the removed one back beside it: sbx undelete %s --as NAME", which)
		}
		return err
	})
}

func (f *front) settle(ctx context.Context, call keeper.Call, failure error) {
	if !problem.Is(failure, problem.Forbidden) && !problem.Is(failure, problem.NotFound) {
		f.keeper.Settle(ctx, call.Tenant, call.Name)
	}
}

// remove keeps the end of a throwaway from the API server, as its start is.
func (f *front) remove(w http.ResponseWriter, r *http.Request) {
	tenant, name, then := principal.Of(r.Context()).Tenant, r.PathValue("name"), f.removed
	if names.CheckWorkspace(name) == nil && f.cluster.Workspaces.Get(cluster.WorkspaceName(tenant, name)) == nil {
		if c, err := f.daemons.Get(r.Context(), tenant, name); err == nil && c.Throwaway {
			then = nil
		}
	}
	f.gated(f.forward, then)(w, r)
}

func (f *front) removed(ctx context.Context, call keeper.Call, failure error) {
	if failure == nil {
		f.keeper.Removed(ctx, call.Tenant, call.Name)
	}
}
