package microvm

import (
	"context"
	"errors"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/sys/filesum"
)

// CheckImage reads the image of RAM that a capture is about to build on, if its sum is known.
// The guest's own memory is a mapping of such an image, so there is no sound copy to fall back on.
func CheckImage(ctx context.Context, path string, sum *filesum.Sum) error {
	if sum == nil {
		return nil
	}
	err := sum.Check(ctx, path)
	if errors.Is(err, filesum.ErrDamaged) {
		return problem.New(problem.Conflict, "the saved memory that the guest runs on has been damaged on the host's disk, so its processes cannot be saved").
			Next("`sbx stop` keeps its files, and it then boots afresh; `sbx doctor --state` looks for more damage")
	}
	return err
}

// OutgrowsImage reports whether layers of so many bytes are to be folded into a new image.
// Each restore gets its own copy of their pages, and shares those of the image.
func OutgrowsImage(layered, image int64) bool { return layered > max(16*units.MiB, image/4) }

// ImageSum gives the sum of a file of saved memory, or nil if the memory has none.
func ImageSum(memory, name string) *filesum.Sum {
	sums, _ := filesum.Read(memory) // The supervisor refuses memory whose sums it cannot read.
	if sum, ok := sums[name]; ok {
		return &sum
	}
	return nil
}
