package caller

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
)

// RelayedHeader carries what [Relaying] was given.
const RelayedHeader = "Sbx-Relayed"

type relayedKey struct{}

// Relaying has the calls under a context say for whom they are made, for the audit log.
func Relaying(ctx context.Context, note any) context.Context {
	text, _ := json.Marshal(note) // the log does without it
	return context.WithValue(ctx, relayedKey{}, base64.StdEncoding.EncodeToString(text))
}

// AttachRelayed adds what [Relaying] was given to a request.
func AttachRelayed(ctx context.Context, h http.Header) {
	if note, ok := ctx.Value(relayedKey{}).(string); ok {
		h.Set(RelayedHeader, note)
	}
}

// ReadRelayed leaves note as it is if the request has none. Only the owner is to be believed.
func ReadRelayed(h http.Header, note any) {
	if text, err := base64.StdEncoding.DecodeString(h.Get(RelayedHeader)); err == nil && len(text) > 0 {
		_ = json.Unmarshal(text, note)
	}
}
