package run

import (
	"bytes"
	"io"
	"sync"
)

// maxLine is where a line without an end is broken.
const maxLine = 64 << 10

// A labeller writes whole lines behind a label, so that the output of runs can share a stream.
type labeller struct {
	to      io.Writer
	mu      *sync.Mutex
	label   string
	partial []byte
}

func (l *labeller) Write(p []byte) (int, error) {
	var out []byte
	for line := range bytes.Lines(p) {
		l.partial = append(l.partial, line...)
		if line[len(line)-1] != '\n' && len(l.partial) < maxLine {
			break
		}
		out = append(append(append(out, l.label...), bytes.TrimSuffix(l.partial, []byte("\n"))...), '\n')
		l.partial = l.partial[:0]
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	_, err := l.to.Write(out)
	return len(p), err
}

// finish ends a last line that the command left open.
func (l *labeller) finish() {
	if len(l.partial) > 0 {
		_, _ = l.Write([]byte("\n")) // an earlier write would have failed too
	}
}
