package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"sbx/pkg/api"
)

// Exists reports whether anything has been recorded.
func (l Log) Exists() bool {
	_, err := os.Stat(string(l))
	return err == nil
}

// Follow passes on the events from since on, and then those that are added,
// for as long as more says so and ctx lasts.
func (l Log) Follow(ctx context.Context, since time.Time, more func() bool, emit func([]api.AuditEvent) error) error {
	carried, err := l.carriedFiles()
	if err != nil {
		return err
	}
	var tails []*tail
	for _, path := range append(carried, l.files()...) {
		t := &tail{path: path}
		defer t.close()
		tails = append(tails, t)
	}
	for {
		again := more()
		var events []api.AuditEvent
		for _, t := range tails {
			added, err := t.read()
			if err != nil {
				return err
			}
			events = append(events, added...)
		}
		events = slices.DeleteFunc(events, func(e api.AuditEvent) bool { return e.Time.Before(since) })
		if err := emit(inOrder(events)); err != nil || !again {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// A tail reads one file through its rotations.
type tail struct {
	path    string
	file    *os.File
	partial []byte
}

// read gives what was added since the last call.
func (t *tail) read() (events []api.AuditEvent, err error) {
	if t.file == nil {
		if t.file, err = open(older(t.path)); err != nil {
			return nil, err
		}
	}
	for {
		// Asked before reading, so that no line slips in between.
		current := t.file != nil && isAt(t.file, t.path)
		if t.file != nil {
			data, err := io.ReadAll(t.file)
			if err != nil {
				return nil, err
			}
			events = append(events, t.parse(data)...)
		}
		if current {
			return events, nil
		}
		next, err := open(t.path)
		if next == nil {
			return events, err
		}
		t.close()
		t.file, t.partial = next, nil
	}
}

// parse skips damaged lines, and keeps an unfinished one for later.
func (t *tail) parse(data []byte) (events []api.AuditEvent) {
	data = append(t.partial, data...)
	whole := bytes.LastIndexByte(data, '\n') + 1
	t.partial = bytes.Clone(data[whole:])
	for text := range bytes.Lines(data[:whole]) {
		var l line
		if json.Unmarshal(text, &l) == nil && l.Kind != "" {
			events = append(events, l.AuditEvent)
		}
	}
	return events
}

func (t *tail) close() {
	if t.file != nil {
		t.file.Close()
	}
}

// open gives nil for a file that does not exist.
func open(path string) (*os.File, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return f, err
}
