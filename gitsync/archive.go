package gitsync

import (
	"context"
	"io"
)

// Archive writes a checkout as [Checkout.WriteTar] does, for a guest that is given
// no access to the repository: git there reaches origin by itself, or not at all.
func Archive(ctx context.Context, req Request, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	req.detached = true
	c, err := Clone(ctx, req)
	if err != nil {
		return err
	}
	return c.WriteTar(w)
}
