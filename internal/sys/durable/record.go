package durable

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"sbx/internal/base/problem"
)

// ErrNewer is in the error for a record of a later format.
var ErrNewer = errors.New("was written by a newer sbx")

// envelope keeps the format number readable whatever becomes of the rest.
type envelope[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

// WriteRecord publishes v as JSON under a format number.
func WriteRecord(path string, format int, v any) error {
	data, err := json.MarshalIndent(envelope[any]{format, v}, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(path, append(data, '\n'), 0o600)
}

// ReadRecord reads what WriteRecord wrote. A format above the given one is
// refused, since rewriting it would drop what this version does not know.
func ReadRecord(path string, format int, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var e envelope[json.RawMessage]
	if err := json.Unmarshal(data, &e); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	if e.Format < 1 {
		return fmt.Errorf("%s is damaged: it has no format number", path)
	}
	if e.Format > format {
		return problem.New(problem.Conflict, "%s %w: it has format %d, and this one reads up to %d", path, ErrNewer, e.Format, format).
			Next("upgrade sbx")
	}
	if err := json.Unmarshal(e.Data, v); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}
