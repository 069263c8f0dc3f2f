package durable

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	"sbx/internal/base/problem"
)

// ErrNewer is in the error for a record of a later format.
var ErrNewer = errors.New("was written by a newer sbx")

// envelope keeps the format number readable whatever becomes of the rest.
type envelope struct {
	Format int `json:"format"`
	// Sum is of Data without its white space, and is seeded by Format, so that a changed digit is not taken for a newer format. Older records have none.
	Sum  string          `json:"crc32,omitempty"`
	Data json.RawMessage `json:"data"`
}

func sum(format int, data json.RawMessage) string {
	var compact bytes.Buffer
	_ = json.Compact(&compact, data) // What is not JSON is refused for that.
	return fmt.Sprintf("%08x", crc32.Update(uint32(format-1), crc32.IEEETable, compact.Bytes()))
}

// WriteRecord publishes v as JSON under a format number.
func WriteRecord(path string, format int, v any) error {
	data, err := json.Marshal(v)
	if err == nil {
		data, err = json.MarshalIndent(envelope{format, sum(format, data), data}, "", "  ")
	}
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
	var e envelope
	if err := json.Unmarshal(data, &e); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	if e.Format < 1 {
		return fmt.Errorf("%s is damaged: it has no format number", path)
	}
	if e.Sum != "" && e.Sum != sum(e.Format, e.Data) {
		return fmt.Errorf("%s is damaged: it fails its checksum", path)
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
