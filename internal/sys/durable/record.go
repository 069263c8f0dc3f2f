package durable

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"syscall"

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
	f, err := os.OpenFile(path, toRead, 0)
	if err != nil {
		return err
	}
	return readRecord(f, path, format, v)
}

// ReadRecordIn is ReadRecord for a path below another user's directory. It follows no link out of that.
func ReadRecordIn(dir, path string, format int, v any) error {
	within, err := filepath.Rel(dir, path)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	f, err := root.OpenFile(within, toRead, 0)
	if err != nil {
		return err
	}
	return readRecord(f, path, format, v)
}

// toRead waits for no pipe, which a tenant's process could leave for the operator's.
const toRead = os.O_RDONLY | syscall.O_NONBLOCK

func readRecord(f *os.File, path string, format int, v any) error {
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() && !info.IsDir() {
		return fmt.Errorf("%s is damaged: it is not a file", path)
	}
	text := bytes.NewBuffer(make([]byte, 0, min(info.Size(), 1<<24)+bytes.MinRead))
	if _, err := text.ReadFrom(f); err != nil {
		return err
	}
	var e envelope
	if err := json.Unmarshal(text.Bytes(), &e); err != nil {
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
