package daemon

import (
	"io"
	"net/http"
	"time"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/timeouts"
)

// leaseGrace is as long as that of [workspace.Manager.SettleLeases].
const leaseGrace = 15 * time.Second

// lease holds a lease for as long as the request's connection lasts.
func (d *daemon) lease(w http.ResponseWriter, r *http.Request) {
	if err := decode(w, r, new(none)); err != nil {
		fail(w, err)
		return
	}
	release, err := d.workspaces.HoldLease(leaseOf(principal.Of(r.Context()), r.PathValue("name")))
	if err != nil {
		fail(w, err)
		return
	}
	respond(w, http.StatusOK, none{})
	_ = http.NewResponseController(w).Flush() // a client that has gone cancels the context
	select {
	case <-r.Context().Done():
	case <-d.quitting.Done():
	}
	if d.tenant != "" && r.Header.Get(principal.Header) != "" && hasClosed(w) {
		d.awaitNextOperator()
	}
	release(d.quitting.Err() == nil)
}

// hasClosed tells the death of the operator's daemon from that of its client, which it passes on as a half-close.
func hasClosed(w http.ResponseWriter) bool {
	_, _ = io.WriteString(w, "\n") // the flush reports a failure
	return http.NewResponseController(w).Flush() != nil
}

// awaitNextOperator gives the holder of a lease as long to come back as it has when a daemon of its own dies.
// The operator's next daemon calls this one as it starts.
func (d *daemon) awaitNextOperator() {
	d.mu.Lock()
	if d.called == nil {
		d.called = make(chan struct{})
	}
	called := d.called
	d.mu.Unlock()
	select {
	case <-called:
	case <-d.quitting.Done():
	}
	select {
	case <-time.After(timeouts.Scale(leaseGrace)):
	case <-d.quitting.Done():
	}
}
