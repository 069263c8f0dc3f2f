// Package progress carries news of a slow operation to whoever asked for it.
// The listener travels in the context, so the code in between need not know of it.
package progress

import (
	"context"
	"fmt"
)

// An Event is either a step or a notice.
type Event struct {
	// Step names what is going on. It replaces the step before.
	Step string `json:"step,omitempty"`
	// Done and Total measure the step. Total is 0 when it is not known.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
	// Bytes says that Done and Total count bytes.
	Bytes bool `json:"bytes,omitempty"`

	// Notice is something the user must be told although the operation goes on.
	Notice string `json:"notice,omitempty"`
	// Output is whole lines that a command of the step has printed. It is untrusted.
	Output string `json:"output,omitempty"`
	// Log is the file on the daemon's host that gets the step's output, if there is one.
	Log string `json:"log,omitempty"`
}

type key struct{}

// With returns a context whose events go to listen, which may be called from
// several goroutines at once.
func With(ctx context.Context, listen func(Event)) context.Context {
	return context.WithValue(ctx, key{}, listen)
}

// WithLog returns a context whose steps name the file that gets their output.
func WithLog(ctx context.Context, path string) context.Context {
	return With(ctx, func(e Event) {
		if e.Step != "" {
			e.Log = path
		}
		Report(ctx, e)
	})
}

type unseenKey struct{}

// WithUnseen returns a context whose events nobody will read, as under --quiet.
func WithUnseen(ctx context.Context) context.Context {
	return context.WithValue(ctx, unseenKey{}, true)
}

// Unseen reports whether a notice that is given only once should be kept for another time.
func Unseen(ctx context.Context) bool { return ctx.Value(unseenKey{}) != nil }

// Report passes e to the context's listener, if it has one.
func Report(ctx context.Context, e Event) {
	if listen, ok := ctx.Value(key{}).(func(Event)); ok {
		listen(e)
	}
}

// Step reports the start of a step of unknown length.
func Step(ctx context.Context, format string, args ...any) {
	Report(ctx, Event{Step: fmt.Sprintf(format, args...)})
}

// Notice reports something that the user must be told.
func Notice(ctx context.Context, format string, args ...any) {
	Report(ctx, Event{Notice: fmt.Sprintf(format, args...)})
}
