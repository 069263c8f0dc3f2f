package daemon

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"sbx/internal/wire"
	"sbx/pkg/api"
)

func (d *daemon) events(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	control := http.NewResponseController(w)
	// A reader that has stopped, as after Ctrl-Z, must not keep the daemon from going.
	defer context.AfterFunc(d.quitting, func() {
		_ = control.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		cancel()
	})()
	w.Header().Set("Content-Type", wire.StreamType)
	encoder, began := json.NewEncoder(w), false
	err := d.workspaces.Events(ctx, api.EventsRequest{Measure: r.URL.Query().Get("measure") == "true"}, func(events []api.Event) error {
		began = true
		for _, event := range events {
			if err := encoder.Encode(event); err != nil {
				return err
			}
		}
		return control.Flush()
	})
	if err != nil && !began {
		fail(w, err)
	}
}
