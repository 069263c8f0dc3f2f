package e2b

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"time"
)

func (s *Server) allSandboxes(ctx context.Context) (boxes []sandbox, _ error) {
	all, err := s.Client.List(ctx)
	for _, w := range all {
		if r, known := s.sandboxes.get(s.idOf(w)); known {
			r.Name = w.Name
			boxes = append(boxes, sandbox{r, w})
		}
	}
	return boxes, err
}

func (s *Server) list(c *call) error        { return s.listIn(c, c.queryList("state")) }
func (s *Server) listRunning(c *call) error { return s.listIn(c, []string{"running"}) }

func (s *Server) listIn(c *call, states []string) error {
	if slices.ContainsFunc(states, func(state string) bool { return state != "running" && state != "paused" }) {
		return invalid("a sandbox's state is running or paused")
	}
	wanted, err := url.ParseQuery(c.query("metadata"))
	if err != nil {
		return invalid("the filter on metadata cannot be read: %v", err)
	}
	var since time.Time
	if text := c.query("startedAfter"); text != "" {
		if since, err = time.Parse(time.RFC3339, text); err != nil {
			return invalid("startedAfter=%.60q is not an RFC 3339 time", text)
		}
	}
	boxes, err := s.allSandboxes(c.ctx)
	if err != nil {
		return err
	}
	from, _, _ := strings.Cut(c.query("template"), ":")
	boxes = slices.DeleteFunc(boxes, func(b sandbox) bool {
		return b.doomed() || len(states) > 0 && !slices.Contains(states, b.state()) || !hasMetadata(b.Metadata, wanted) ||
			b.workspace.CreatedAt.Before(since) || from != "" && from != b.TemplateID && from != b.Alias
	})
	return replyPage(c, boxes, func(b sandbox) string { return position(b.workspace.CreatedAt, b.ID) }, sandbox.summary)
}

// hasMetadata allows for the SDKs, which escape each key and value once more than a query needs.
func hasMetadata(metadata map[string]string, wanted url.Values) bool {
	unescape := func(text string) string {
		if plain, err := url.PathUnescape(text); err == nil {
			return plain
		}
		return text
	}
	for key, values := range wanted {
		if value, set := metadata[unescape(key)]; !set || value != unescape(values[0]) {
			return false
		}
	}
	return true
}
