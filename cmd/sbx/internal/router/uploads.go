package router

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/placement"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// uploadPrefix and a node's tag go before the path of an upload, so that any router can send its create to that node.
const uploadPrefix = "/node/"

func (r *Router) holdUpload(c *call) {
	ctx, s := c.Context(), new(site)
	// A repository that comes back to the same node finds its set-up captured.
	if ranked := placement.Rank(r.Nodes(), c.who.Tenant+"\x00"+c.name); len(ranked) > 0 {
		s.Has = ranked[:1]
	}
	t, err := c.whole()
	switch kind, name, _ := strings.Cut(c.Header.Get(sessionproto.BesideHeader), ":"); {
	case err != nil:
	case kind == "upload":
		err = r.pinUpload(s, &name)
	case kind == "volume":
		err = r.volumes().pin(ctx, c.who, s, name)
	}
	var reply *http.Response
	var node string
	if err == nil {
		reply, err = place(ctx, r, s, func(at string) (*http.Response, error) {
			node = at
			return r.send(ctx, at, t)
		})
	}
	if err == nil && reply.StatusCode != http.StatusOK {
		err = refusal(reply)
	}
	var upload api.Upload
	if err == nil {
		defer reply.Body.Close()
		if err = json.NewDecoder(reply.Body).Decode(&upload); err != nil {
			err = wentAway(node, err)
		}
	}
	if err != nil {
		daemon.Refuse(c.w, err)
		return
	}
	upload.Path = uploadPrefix + cluster.Tag(node) + upload.Path
	c.respondNow(upload)
	_, _ = io.Copy(io.Discard, reply.Body) // it ends with the client or the node
}

// respondNow is for a reply that stays open.
func (c *call) respondNow(result any) {
	c.w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(flushing{c.w}).Encode(result) // a client that has gone cancels the context
}

// pinUpload demands the node of a path that holdUpload gave, and takes the tag off it.
func (r *Router) pinUpload(s *site, path *string) error {
	rest, uploaded := strings.CutPrefix(*path, uploadPrefix)
	tag, rest, _ := strings.Cut(rest, "/")
	if !uploaded || len(tag) != cluster.TagLength {
		return nil
	}
	node, known := r.tagged(tag)
	if !known {
		return problem.New(problem.Unavailable, "the node that had the upload has left the cluster").Next("run the command again")
	}
	*path = "/" + rest
	return s.pin(node, "an upload")
}
