package router

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// A shelf is a kind of named thing that lives on nodes and has no object: snapshots, templates or volumes.
//
// Several nodes may have copies of one. If two different ones have one name, as when one's node was away, the name means the newer.
type shelf[T any] struct {
	r    *Router
	noun string
	// identify gives the time at which the thing was made, which its copies share.
	identify func(T) (name string, made time.Time)
	order    func(a, b T) int
	// inLibrary picks out those that who may see. It is nil for a kind that is never in the store.
	inLibrary func(all api.Library, who principal.Principal) []T
}

func (s shelf[T]) path() string { return "/v1/" + s.noun + "s" }

func (s shelf[T]) missing(name string, silent []string) error {
	if len(silent) > 0 {
		return problem.New(problem.Unavailable, "no node that answers has a %s named %.140q, and there is no answer from %s", s.noun, name, nodeList(silent)).
			Next("try again later; `sbx node ls` shows the nodes")
	}
	return problem.New(problem.NotFound, "there is no %s named %.140q", s.noun, name).Next("`sbx %s ls` lists them", s.noun)
}

// onNodes leaves out the copies that are about to be removed.
func (s shelf[T]) onNodes(ctx context.Context, who principal.Principal) (all []held[T], missing []string, err error) {
	all, missing, err = gather[T](ctx, s.r, who, s.path())
	listed := s.r.obsoleteByNode()
	return slices.DeleteFunc(all, func(h held[T]) bool { return s.isObsolete(h.item, who.Tenant, listed[h.node]) }), missing, err
}

// everywhere gives all the copies. Those in the store have no node.
func (s shelf[T]) everywhere(ctx context.Context, who principal.Principal) ([]held[T], error) {
	all, missing, err := s.onNodes(ctx, who)
	if err != nil {
		return nil, err
	}
	stored, err := s.stored(ctx, who, "")
	if err != nil {
		missing = append(missing, "the store")
	}
	tellMissing(ctx, missing)
	for _, item := range stored {
		all = append(all, held[T]{item: item})
	}
	return all, nil
}

// list gives each once.
func (s shelf[T]) list(ctx context.Context, c *call) (list []T, _ error) {
	all, err := s.everywhere(ctx, c.who)
	type identity struct {
		name string
		made time.Time
	}
	seen := map[identity]bool{}
	for _, h := range all {
		if name, made := s.identify(h.item); !seen[identity{name, made.UTC()}] {
			seen[identity{name, made.UTC()}], list = true, append(list, h.item)
		}
	}
	slices.SortStableFunc(list, s.order)
	return list, err
}

// A find is where a thing is.
type find[T any] struct {
	item  T
	found bool
	nodes []string
	// outdated are the nodes that have an older one of that name.
	outdated []string
	// away are the nodes that did not answer, and silent those of them that are worth waiting for.
	away, silent []string
}

func (s shelf[T]) find(ctx context.Context, who principal.Principal, name string) (f find[T], _ error) {
	all, missing, err := s.onNodes(quietly(ctx), who)
	var newest time.Time
	for _, h := range all {
		switch itsName, made := s.identify(h.item); {
		case itsName != name || name == "":
		case f.nodes == nil || made.After(newest):
			f.item, f.found, f.nodes, f.outdated, newest = h.item, true, []string{h.node}, append(f.outdated, f.nodes...), made
		case made.Equal(newest):
			f.nodes = append(f.nodes, h.node)
		default:
			f.outdated = append(f.outdated, h.node)
		}
	}
	f.away = missing
	f.silent = slices.DeleteFunc(slices.Clone(missing), func(node string) bool {
		n, _ := s.r.cluster.Node(node)
		return n.Lost
	})
	return f, err
}

// pin demands the node of a thing. If there is none, the chosen node says so in its own words.
func (s shelf[T]) pin(ctx context.Context, who principal.Principal, at *site, name string) error {
	if name == "" {
		return nil
	}
	f, err := s.find(ctx, owner(who), name)
	switch {
	case err != nil || slices.Contains(f.nodes, at.node):
		return err
	case f.nodes != nil:
		return at.pin(f.nodes[0], "the "+s.noun+" "+name)
	case len(f.silent) > 0:
		return s.missing(name, f.silent)
	}
	return nil
}

// reserve keeps a name from being taken until release, and says where it is in use.
func (s shelf[T]) reserve(ctx context.Context, who principal.Principal, name string) (f find[T], release func(), err error) {
	if release, err = s.r.claim(ctx, who, s.noun, name); err != nil {
		return f, nil, err
	}
	if f, err = s.findAnywhere(ctx, owner(who), name); err != nil {
		release()
	}
	return f, release, err
}

func (s shelf[T]) taken(name string) error {
	return problem.New(problem.Exists, "there is already a %s named %s", s.noun, name).Next("choose another name, or run `sbx %s rm %s`", s.noun, name)
}

// remove deletes every copy.
func (s shelf[T]) remove(ctx context.Context, c *call) (none, error) {
	f, err := s.findAnywhere(ctx, c.who, c.name)
	if err == nil && !f.found {
		err = s.missing(c.name, f.silent)
	}
	for _, node := range f.nodes {
		if failed := s.removeFrom(ctx, c.who, node, c.name); !problem.Is(failed, problem.NotFound) {
			err = cmp.Or(err, failed)
		}
	}
	if err != nil {
		return none{}, err
	}
	// A volume has no copies, so one of its name on another node is another volume.
	if _, made := s.identify(f.item); s.inLibrary != nil {
		s.r.markObsolete(ctx, f.away, obsolete{Tenant: c.who.Tenant, Kind: s.noun, Name: c.name, From: made, Until: made})
	}
	return none{}, s.unkeep(ctx, c.who, c.name)
}

func (s shelf[T]) removeFrom(ctx context.Context, who principal.Principal, node, name string) error {
	_, err := ask[none](ctx, s.r, node, trip{who: who, method: http.MethodDelete, path: s.path() + "/" + url.PathEscape(name)})
	return err
}

func byName[T any](name func(T) string) func(a, b T) int {
	return func(a, b T) int { return strings.Compare(name(a), name(b)) }
}
