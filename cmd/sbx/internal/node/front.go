package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/desk"
	"sbx/cmd/sbx/internal/node/keeper"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

const (
	// closeLimit is how long calls have to finish when the node shuts down. Those that are left are canceled, and so undone.
	closeLimit = 10 * time.Second
	maxNotices = 16

	workspacePath = "/v1/workspaces/{name}"
)

// front serves routers. It passes nearly every call on as it is, to the daemon of the principal's tenant.
type front struct {
	*node
	// closing refuses new calls, and closed cancels the others.
	closing, closed context.Context
	refuse, cancel  context.CancelFunc
	// busy counts the calls that will end by themselves.
	busy atomic.Int64
}

func newFront(n *node) *front {
	f := &front{node: n}
	f.closing, f.refuse = context.WithCancel(context.Background())
	f.closed, f.cancel = context.WithCancel(context.Background())
	return f
}

func (f *front) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", f.forward)
	mux.HandleFunc("POST "+cluster.SyncPath, f.sync)
	mux.HandleFunc("GET "+cluster.RemainsPath, f.remains)
	mux.HandleFunc("POST "+cluster.AccountsPath, f.keptAccounts)
	mux.HandleFunc("GET /v1/workspaces", f.list)
	mux.HandleFunc("GET /v1/snapshots", f.list)
	mux.HandleFunc("POST /v1/workspaces", f.create)
	mux.HandleFunc("POST /v1/removed/{name}/undelete", f.undelete)
	mux.HandleFunc(workspacePath, f.gated(f.forward, nil))
	mux.HandleFunc(workspacePath+"/{rest...}", f.gated(f.forward, nil))
	mux.HandleFunc("POST "+workspacePath+"/forks", f.gated(f.fork, nil))
	mux.HandleFunc("POST "+workspacePath+"/keep", f.gated(f.keep, f.settle))
	mux.HandleFunc("POST "+workspacePath+"/rename", f.gated(f.rename, f.settle))
	mux.HandleFunc("DELETE "+workspacePath, f.remove)
	return desk.New(f.admit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if escaped := r.URL.EscapedPath(); path.Clean(escaped) != escaped {
			f.forward(w, r) // the daemon refuses what the mux would redirect
			return
		}
		mux.ServeHTTP(w, r)
	})))
}

func endless(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Header.Get("Upgrade") != ""
}

// admit takes the router's word for who calls, since only a router has a certificate.
func (f *front) admit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		// Hanging up on a lease would remove its throwaways.
		if !strings.HasPrefix(r.URL.Path, "/v1/leases/") {
			defer context.AfterFunc(f.closed, cancel)()
			if !endless(r) {
				f.busy.Add(1)
				defer f.busy.Add(-1)
			}
		}
		who, err := principal.Read(r.Header)
		if err == nil && f.closing.Err() != nil {
			err = problem.New(problem.Unavailable, "the node %s is shutting down, and has done nothing", f.Name).Next("try again when it is back; its workspaces move if it stays away")
		}
		if err == nil {
			err = f.tenants.open(ctx, who.Tenant)
		}
		if err != nil {
			daemon.Refuse(w, err)
			return
		}
		next.ServeHTTP(w, r.WithContext(principal.With(ctx, who)))
	})
}

// close returns when no call can wake a workspace any more.
func (f *front) close() {
	f.refuse()
	for range 2 {
		for deadline := time.Now().Add(timeouts.Scale(closeLimit)); f.busy.Load() > 0 && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
		f.cancel()
	}
}

func (f *front) forward(w http.ResponseWriter, r *http.Request) {
	f.store.Forward(w, r, principal.Of(r.Context()))
}

// gated serves a call on a workspace if this node has the copy that counts. With then, the reply waits for that.
func (f *front) gated(serve http.HandlerFunc, then func(context.Context, keeper.Call, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		who := principal.Of(r.Context())
		call := keeper.Call{Tenant: who.Tenant, Name: r.PathValue("name"), Fence: cluster.ReadFence(r.Header), Endless: endless(r)}
		if names.CheckWorkspace(call.Name) != nil {
			f.forward(w, r) // with a dot in it, it would name the object of a tenant's workspace
			return
		}
		ctx, leave, err := f.keeper.Enter(r.Context(), call)
		if err != nil {
			f.turnAway(w, r, call, err)
			return
		}
		defer leave()
		if r.Header.Get(sessionproto.QuietHeader) == "" && f.mayChange(who, call) {
			if notices, told := f.keeper.Tell(call); len(notices) > 0 {
				tell(w, notices)
				w = telling{w, r.Context(), told}
			}
		}
		if then == nil {
			serve(w, r.WithContext(ctx))
			if !call.Endless && changesStatus(r.PathValue("rest")) {
				f.keeper.Changed()
			}
			return
		}
		reply := hold(w)
		reply.take(func() { serve(reply, r.WithContext(ctx)) })
		leave()
		then(r.Context(), call, reply.failure())
		reply.release()
	}
}

// changesStatus picks the calls that are worth a round of their own. The next round finds what any other has done.
func changesStatus(verb string) bool {
	return slices.Contains([]string{"start", "pause", "hold", "stop", "timers", "restore"}, verb)
}

// mayChange is for what the node does itself. Whatever goes to a daemon is judged there.
func (f *front) mayChange(who principal.Principal, call keeper.Call) bool {
	return !who.ReadOnly && f.covers(who, call)
}

func (f *front) covers(who principal.Principal, call keeper.Call) bool {
	var labels map[string]string
	if o := f.cluster.Workspaces.Get(cluster.WorkspaceName(call.Tenant, call.Name)); o != nil {
		labels = o.Status.Labels
	}
	return who.Covers(call.Name, labels)
}

func (f *front) turnAway(w http.ResponseWriter, r *http.Request, call keeper.Call, err error) {
	// Why a workspace cannot be reached is not for a token that could not see it.
	if _, elsewhere := errors.AsType[*keeper.Elsewhere](err); !elsewhere && !f.covers(principal.Of(r.Context()), call) {
		err = names.NoWorkspace(call.Name)
	}
	forced := r.Method == http.MethodDelete && r.PathValue("rest") == "" && r.URL.Query().Get("force") == "true"
	if _, stuck := errors.AsType[*keeper.Stuck](err); !stuck || !forced || !f.mayChange(principal.Of(r.Context()), call) {
		refuse(w, err)
		return
	}
	daemon.Answer(f.log, w, r, func(ctx context.Context) (struct{}, error) {
		err := f.cluster.Abandon(ctx, cluster.WorkspaceName(call.Tenant, call.Name))
		f.keeper.Settle(ctx, call.Tenant, call.Name)
		return struct{}{}, err
	})
}

func refuse(w http.ResponseWriter, err error) {
	elsewhere, misdirected := errors.AsType[*keeper.Elsewhere](err)
	if !misdirected {
		daemon.Refuse(w, err)
		return
	}
	w.Header().Set(cluster.NodeHeader, elsewhere.Node)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusMisdirectedRequest)
	_ = json.NewEncoder(w).Encode(daemon.Failure{Error: api.Error{Code: string(problem.Unavailable), Message: err.Error(), Hint: "try again"}}) // fails only if the router has gone
}

func tell(w http.ResponseWriter, notices []string) {
	for _, notice := range notices[:min(len(notices), maxNotices)] {
		w.Header().Add(sessionproto.NoticeHeader, fmt.Sprintf("%.1000s", termtext.Line(notice)))
	}
}

func (f *front) list(w http.ResponseWriter, r *http.Request) {
	if who := principal.Of(r.Context()); r.Header.Get(sessionproto.QuietHeader) == "" && !who.ReadOnly && !who.Held() {
		tell(w, f.keeper.TellAll(who.Tenant))
	}
	f.forward(w, r)
}
