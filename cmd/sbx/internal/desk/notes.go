package desk

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"

	"sbx/cmd/sbx/internal/daemon"
)

// maxNotes bounds each of the two generations of notes.
const maxNotes = 50_000

// A Note says which node was given a throwaway whose name has no tag. It is a hint, which nobody removes.
type Note struct {
	// Node is empty in a request that only reads.
	Node string `json:"node,omitempty"`
}

func (d *desk) note(w http.ResponseWriter, r *http.Request, k key) {
	var n Note
	if err := daemon.Decode(w, r, &n); err != nil {
		daemon.Refuse(w, err)
		return
	}
	d.mu.Lock()
	if n.Node == "" {
		n.Node = cmp.Or(d.notes[k], d.olderNotes[k])
	}
	if n.Node != "" {
		d.notes[k] = n.Node
	}
	if len(d.notes) >= maxNotes {
		d.notes, d.olderNotes = map[key]string{}, d.notes
	}
	d.mu.Unlock()
	daemon.Answer(slog.New(slog.DiscardHandler), w, r, func(context.Context) (Note, error) { return n, nil })
}
