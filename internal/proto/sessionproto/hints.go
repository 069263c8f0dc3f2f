package sessionproto

import (
	"context"
	"maps"
	"net/http"
)

// These help a cluster's router to choose a node. A daemon ignores them.
const (
	// BesideHeader, on an upload, names what else its create will need: volume:NAME, or upload:PATH.
	BesideHeader = "Sbx-Beside"
	// AnyNameHeader, on a create under a lease, says that the name may be lengthened. The result has the one that counts.
	AnyNameHeader = "Sbx-Any-Name"
)

type hintsKey struct{}

// WithHint gives a context whose calls carry a header.
func WithHint(ctx context.Context, header, value string) context.Context {
	hints := http.Header{}
	maps.Copy(hints, Hints(ctx))
	hints.Set(header, value)
	return context.WithValue(ctx, hintsKey{}, hints)
}

// Hints gives what WithHint has added.
func Hints(ctx context.Context) http.Header {
	hints, _ := ctx.Value(hintsKey{}).(http.Header)
	return hints
}
