package netproc

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
	"sbx/pkg/network"
)

func TestTheSupervisorTakesOnlyWhatThePolicyAllows(t *testing.T) {
	ours, theirs, err := unixsock.Pair()
	must(t, err)
	defer ours.Close()
	conn, err := unixsock.Adopt(theirs)
	must(t, err)
	defer conn.Close()
	p := &Process{line: line{ours, maxReport}, secrets: []network.Secret{{Name: "GRANTED", Value: func() (string, error) { return "\xffvalue", nil }}}}
	events := make(chan api.AuditEvent, 10)
	go p.serve(func(e api.AuditEvent) { events <- e })
	in := &inside{line: line{conn, maxOrder}}

	if value, err := in.secret("GRANTED"); value != "\xffvalue" || err != nil {
		t.Errorf("got %q, %v", value, err)
	}
	for _, r := range []request{
		{Op: opSecret, Secret: "OTHER"}, {Op: opAudit}, {Op: opAudit, Event: &api.AuditEvent{Kind: api.AuditPush}},
		{Op: opAccept, Port: 1}, {Op: opPolicy}, {Op: opSecret, Secret: strings.Repeat("x", maxReport)},
	} {
		if answer, err := in.ask(r); err == nil || answer.Value != nil {
			t.Errorf("%.80v gave %v", r, answer)
		}
	}
	in.audit(api.AuditEvent{Kind: api.AuditDenied, Target: strings.Repeat("\x01", maxReport), User: "forged"})
	if got := <-events; len(events) > 0 || !reflect.DeepEqual(got, api.AuditEvent{Kind: api.AuditDenied, Target: strings.Repeat("\x01", maxReport/16)}) {
		t.Errorf("recorded %.80v, and %d more", got, len(events))
	}
}

func TestADialOfASilentGuestEndsWithItsContextOrTheProcess(t *testing.T) {
	p, err := Launch(t.Output())
	must(t, err)
	defer p.Close()
	wire, guest, err := unixsock.Pair()
	must(t, err)
	defer guest.Close()
	must(t, p.Start(link.NewStream(wire), Policy{}, func(api.AuditEvent) {}))

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := p.DialGuest(ctx, 1); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	time.AfterFunc(20*time.Millisecond, p.Kill)
	if _, err := p.DialGuest(t.Context(), 1); err == nil {
		t.Error("a dial outlived the process")
	}
	if p.SetPolicy(Policy{}) == nil {
		t.Error("a process that is gone took a policy")
	}
}
