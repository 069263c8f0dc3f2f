// Package attempt names one try at a call that creates something. What the call makes is stored with that name,
// in the step that commits it, so that a daemon can tell afterwards whether one that died had done the work.
package attempt

import "context"

type key struct{}

// With gives the context of the attempt id, which is new and can be a file's name.
func With(ctx context.Context, id string) context.Context { return context.WithValue(ctx, key{}, id) }

// ID is empty for a call that nobody will ask about.
func ID(ctx context.Context) string {
	id, _ := ctx.Value(key{}).(string)
	return id
}
