package daemon

import (
	"net/http"

	"sbx/cmd/sbx/internal/principal"
)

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
	release(d.quitting.Err() == nil)
}
