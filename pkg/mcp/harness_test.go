package mcp

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stubState is what a stub of the API has, and what it has been asked.
type stubState struct {
	workspaces map[string]api.Workspace
	snapshots  []api.Snapshot
	files      map[string]string
	created    api.CreateRequest
	// asked has the requests that do more than describe.
	asked []string
	// before, if set, is given each request before it is served.
	before func(*http.Request)
}

type stub struct {
	mu    sync.Mutex
	state stubState
}

func (s *stub) with(do func(*stubState)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do(&s.state)
}

// handler refuses every route that it does not know, as a daemon in trouble would.
func (s *stub) handler() http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, describes bool, do func(*stubState, *http.Request, []byte) any) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			var before func(*http.Request)
			if s.with(func(state *stubState) { before = state.before }); before != nil {
				before(r)
			}
			var result any
			s.with(func(state *stubState) {
				if !describes {
					state.asked = append(state.asked, r.Method+" "+r.URL.Path)
				}
				result = do(state, r, body)
			})
			switch v := result.(type) {
			case string:
				_, _ = io.WriteString(w, v)
			case *api.Error:
				w.WriteHeader(http.StatusConflict)
				_ = json.NewEncoder(w).Encode(sessionproto.Line[any]{Error: v})
			default:
				w.Header().Set("Content-Type", sessionproto.StreamType)
				_ = json.NewEncoder(w).Encode(sessionproto.Line[any]{Result: &v})
			}
		})
	}
	route("/", false, func(*stubState, *http.Request, []byte) any {
		return &api.Error{Code: "unavailable", Message: "cause", Hint: "remedy"}
	})
	route("GET /v1/workspaces", true, func(s *stubState, _ *http.Request, _ []byte) any {
		return slices.AppendSeq([]api.Workspace{}, maps.Values(s.workspaces))
	})
	route("GET /v1/snapshots", true, func(s *stubState, _ *http.Request, _ []byte) any { return append([]api.Snapshot{}, s.snapshots...) })
	route("GET /v1/templates", true, func(*stubState, *http.Request, []byte) any {
		return []api.Template{{Name: "go", Kind: "built-in"}, {Name: "private", Kind: "built"}}
	})
	route("GET /v1/workspaces/{name}", true, func(s *stubState, r *http.Request, _ []byte) any {
		if w, found := s.workspaces[r.PathValue("name")]; found {
			return w
		}
		return &api.Error{Code: "not_found"}
	})
	route("POST /v1/workspaces", false, func(s *stubState, _ *http.Request, body []byte) any {
		s.created = api.CreateRequest{}
		_ = json.Unmarshal(body, &s.created)
		s.workspaces[s.created.Name] = api.Workspace{Name: s.created.Name, Labels: s.created.Labels}
		return s.workspaces[s.created.Name]
	})
	route("DELETE /v1/workspaces/{name}", false, func(s *stubState, r *http.Request, _ []byte) any {
		delete(s.workspaces, r.PathValue("name"))
		return struct{}{}
	})
	route("GET /v1/workspaces/{name}/file", false, func(s *stubState, r *http.Request, _ []byte) any {
		var offset int
		_ = json.Unmarshal([]byte(r.URL.Query().Get("offset")), &offset)
		return s.files[r.URL.Query().Get("path")][offset:]
	})
	route("PUT /v1/workspaces/{name}/file", false, func(s *stubState, r *http.Request, body []byte) any {
		s.files[r.URL.Query().Get("path")] = string(body)
		return struct{}{}
	})
	return mux
}

// An agent speaks the protocol to [Serve], which has a stub for its daemon.
type agent struct {
	*stub
	t       *testing.T
	session *sdk.ClientSession
}

// connect gives an agent in the scope "mine". Its workspace and snapshot "old"
// were made under another policy, and "theirs" and "users" are not its own.
func connect(t *testing.T, options Options) agent {
	t.Helper()
	options.Scope = "mine"
	s := &stub{state: stubState{workspaces: map[string]api.Workspace{}, files: map[string]string{}}}
	for name, labels := range map[string]map[string]string{
		"mine":   {scopeLabel: "mine", policyLabel: policyOf(options.Workspace), workdirLabel: "/repo"},
		"old":    {scopeLabel: "mine", policyLabel: "looser"},
		"theirs": {scopeLabel: "theirs", policyLabel: policyOf(options.Workspace)},
		"users":  nil,
	} {
		s.state.workspaces[name] = api.Workspace{Name: name, Labels: labels}
		s.state.snapshots = append(s.state.snapshots, api.Snapshot{Name: name, Labels: labels})
	}
	daemon := httptest.NewServer(s.handler())
	t.Cleanup(daemon.Close)
	c, err := client.New(client.Options{Host: daemon.URL})
	must(t, err)
	requests, toServer := io.Pipe()
	replies, toAgent := io.Pipe()
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = Serve(t.Context(), c, options, requests, toAgent) // a failure shows in the calls
	}()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), &sdk.IOTransport{Reader: replies, Writer: toServer}, nil)
	must(t, err)
	t.Cleanup(func() {
		session.Close()
		<-served
	})
	return agent{s, t, session}
}

type args = map[string]any

// call gives the text of a failure, or "" and the result in out.
func (a agent) call(tool string, in args, out any) (failure string) {
	result, err := a.session.CallTool(a.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: in})
	switch {
	case err != nil:
		return err.Error()
	case result.IsError:
		return result.Content[0].(*sdk.TextContent).Text
	case out != nil:
		if text, _ := json.Marshal(result.StructuredContent); json.Unmarshal(text, out) != nil {
			a.t.Errorf("%s gave %s", tool, text)
		}
	}
	return ""
}

func (a agent) do(tool string, in args, out any) {
	a.t.Helper()
	if failure := a.call(tool, in, out); failure != "" {
		a.t.Errorf("%s %.100v: %s", tool, in, failure)
	}
}

// outcomeOf also says whether the call got as far as asking the daemon to act.
func (a agent) outcomeOf(tool string, in args) (failure string, asked []string) {
	a.with(func(s *stubState) { s.asked = nil })
	failure = a.call(tool, in, nil)
	a.with(func(s *stubState) { asked = s.asked })
	return failure, asked
}

func (a agent) wantRefused(tool string, in args) {
	a.t.Helper()
	if failure, asked := a.outcomeOf(tool, in); failure == "" || len(asked) > 0 {
		a.t.Errorf("%s %v gave %q, and asked %q", tool, in, failure, asked)
	}
}

func (a agent) wantPassedOn(tool string, in args) {
	a.t.Helper()
	if failure, asked := a.outcomeOf(tool, in); len(asked) == 0 {
		a.t.Errorf("%s %v did not reach the daemon: %s", tool, in, failure)
	}
}
