package node

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
)

func TestBadOptionsNameTheirFlag(t *testing.T) {
	good := Options{Name: "worker-3.lan", Advertise: "[10.0.0.3]:7444", Lease: 30 * time.Second, BackupEvery: time.Minute}
	if err := good.check(); err != nil || good.Advertise != "10.0.0.3:7444" {
		t.Fatalf("got %q, %v", good.Advertise, err)
	}
	for _, c := range []struct {
		flag  string
		spoil func(*Options)
	}{
		{"--name", func(o *Options) { o.Name = "Worker 3" }},
		{"--advertise", func(o *Options) { o.Advertise = ":7444" }},
		{"--advertise", func(o *Options) { o.Advertise = "0.0.0.0:7444" }},
		{"--advertise", func(o *Options) { o.Advertise = "10.0.0.3:70000" }},
		{"--lease", func(o *Options) { o.Lease = 2500 * time.Millisecond }},
		{"--backup-every", func(o *Options) { o.BackupEvery = 0 }},
	} {
		o := good
		c.spoil(&o)
		if err := o.check(); !problem.Is(err, problem.Invalid) || !strings.Contains(problem.From(err).Hint, c.flag) {
			t.Errorf("%+v gave %v", o, err)
		}
	}
}

func TestAHeldReplyPassesOnlyProgressHoweverItIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		progress := strings.Repeat(`{"progress":{"step":"Pausing"}}`+"\n", rapid.IntRange(0, 3).Draw(t, "steps"))
		last := rapid.SampledFrom([]string{`{"result":{}}`, `{"error":{"code":"conflict","message":"no"}}`}).Draw(t, "last") + "\n"
		client := httptest.NewRecorder()
		reply := hold(client)
		reply.Header().Set("Content-Type", sessionproto.StreamType)
		reply.WriteHeader(http.StatusOK)
		for rest := progress + last; rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "bytes")
			_, _ = reply.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
		if client.Body.String() != progress || problem.Is(reply.failure(), problem.Conflict) != strings.Contains(last, "error") {
			t.Fatalf("the client has %q, and the failure is %v", client.Body, reply.failure())
		}
		if reply.release(); client.Body.String() != progress+last {
			t.Fatalf("in the end the client has %q", client.Body)
		}
	})
}

func TestANoticeIsNotSpentOnACallThatWasGivenUp(t *testing.T) {
	call, giveUp := context.WithCancel(t.Context())
	told := 0
	telling{httptest.NewRecorder(), call, func() { told++ }}.WriteHeader(http.StatusOK)
	giveUp()
	telling{httptest.NewRecorder(), call, func() { told += 10 }}.WriteHeader(http.StatusConflict)
	if told != 1 {
		t.Errorf("told is %d, want 1", told)
	}
}
