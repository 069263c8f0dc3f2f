package supervisorapi

import (
	"context"
	"encoding/json"
	"reflect"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/hook"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/sshgw"
)

// A supervisor outlives an upgrade, so these texts are what released builds send and expect.

type lastRequest struct {
	Supervisors
	Request
}

func (l *lastRequest) Do(_ context.Context, _ layout.Workspace, req Request) error {
	l.Request = req
	return nil
}

func wantEncoding[T any](t *testing.T, v T, want string) {
	t.Helper()
	if got, err := json.Marshal(v); string(got) != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
	var back T
	if err := json.Unmarshal([]byte(want), &back); err != nil || !reflect.DeepEqual(back, v) {
		t.Errorf("%s is read as %+v, %v", want, back, err)
	}
}

func TestTheReleasedRequests(t *testing.T) {
	last, ctx := new(lastRequest), t.Context()
	c := Client{last}
	sent := func(err error, want string) {
		t.Helper()
		must(t, err)
		wantEncoding(t, last.Request, want)
	}
	hooks := hook.Sequence{Hooks: []hook.Hook{{Name: "h"}}}
	sent(c.Ready(ctx, ""), `{"op":"ready"}`)
	sent(c.Snapshot(ctx, "", "/m"), `{"op":"snapshot","dir":"/m"}`)
	sent(c.Pause(ctx, ""), `{"op":"pause"}`)
	sent(c.Stop(ctx, ""), `{"op":"stop"}`)
	sent(c.Unpack(ctx, "", "/w", nil), `{"op":"unpack","dir":"/w"}`)
	sent(c.Contain(ctx, "", Containment{Audit: "/a", Egress: api.Egress{Mode: api.EgressNone}, Secrets: []api.Secret{{Name: "S", Hosts: []string{"h"}, Ref: "r"}}}),
		`{"op":"contain","contain":{"Audit":"/a","Egress":{"mode":"none"},"Secrets":[{"name":"S","hosts":["h"],"ref":"r"}]}}`)
	sent(c.RefreshGitState(ctx, ""), `{"op":"git"}`)
	sent(c.FetchGit(ctx, "", "/w"), `{"op":"git","git":{"fetch":"/w"}}`)
	sent(c.BranchGit(ctx, "", "b"), `{"op":"git","git":{"branch":"b"}}`)
	sent(c.SetUp(ctx, "", hooks), `{"op":"hooks","hooks":{"set_up":{"hooks":[{"name":"h","commands":null}]}}}`)
	sent(c.OnStart(ctx, "", []hook.Sequence{hooks}), `{"op":"hooks","hooks":{"on_start":[{"hooks":[{"name":"h","commands":null}]}]}}`)
	sent(c.Watch(ctx, ""), `{"op":"watch"}`)
	c.TimersChanged(ctx, "")
	sent(nil, `{"op":"timers"}`)

	wantEncoding(t, Request{Op: OpPorts}, `{"op":"ports"}`)
	wantEncoding(t, Request{Op: OpDial, Access: Access{Port: 80}}, `{"op":"dial","access":{"port":80}}`)
	wantEncoding(t, Request{Op: OpExec, Exec: &api.ExecRequest{Argv: []string{"ls"}}, Caller: []string{"A=b"}}, `{"op":"exec","exec":{"argv":["ls"]},"caller":["A=b"]}`)
	wantEncoding(t, Request{Op: OpSSH, Access: Access{Remote: sshgw.Remote{Address: "a", Fingerprint: "f", KeyName: "k"}}},
		`{"op":"ssh","access":{"remote":{"address":"a","fingerprint":"f","key_name":"k"}}}`)
}

func TestTheReleasedReplies(t *testing.T) {
	wantEncoding(t, Reply{}, `{}`)
	wantEncoding(t, Reply{Notice: "n"}, `{"notice":"n"}`)
	wantEncoding(t, Reply{Progress: &progress.Event{Step: "s", Output: "o"}}, `{"progress":{"step":"s","output":"o"}}`)
	wantEncoding(t, Reply{Done: true, Error: &problem.Error{Code: problem.NoRoom, Message: "m", Hint: "h"}}, `{"done":true,"error":{"code":"no_room","message":"m","hint":"h"}}`)
}
