//go:build !linux

package meter

import (
	"errors"
	"time"
)

// statFile has nothing to measure where no workspace runs.
func statFile(string) (name string, bytes int64, written time.Time, _ error) {
	return "", 0, written, errors.ErrUnsupported
}
