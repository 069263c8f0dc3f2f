package durable

import (
	"io/fs"
	"os"
)

// Unchanged reports whether a file has not been published again between two looks at it. Nil is no file.
func Unchanged(before, now fs.FileInfo) bool {
	if before == nil || now == nil {
		return before == nil && now == nil
	}
	// A new file may get the number of one that has been deleted.
	return os.SameFile(before, now) && before.ModTime().Equal(now.ModTime()) && before.Size() == now.Size()
}
