package driver

import (
	"context"
	"io"
)

// An Unpacker is a [Machine] that can write files into its running guest
// faster than the agent can.
type Unpacker interface {
	// CanUnpack reports whether Unpack can fill the guest's directory dir, which must be empty.
	CanUnpack(ctx context.Context, dir string) bool

	// Unpack extracts a tar archive into dir as the agent would, for the owner
	// of dir. After a failure, a read of the archive may still be under way.
	Unpack(ctx context.Context, dir string, archive io.Reader) error
}
