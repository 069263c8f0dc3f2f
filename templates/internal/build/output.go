package build

import (
	"io"
	"strings"

	"sbx/internal/termtext"
)

const (
	maxLog     = 16 << 20
	tailBytes  = 2 << 10
	shownLines = 12
)

// An output logs the start of what a command prints, and keeps its end for an error.
type output struct {
	log    io.Writer
	logged int
	tail   []byte
}

func (o *output) Write(p []byte) (int, error) {
	o.tail = append(o.tail, p...)
	o.tail = o.tail[max(len(o.tail)-tailBytes, 0):]
	if o.logged < maxLog {
		o.logged += len(p)
		_, _ = io.WriteString(o.log, termtext.Lines(string(p))) // a step does not fail for its log
	}
	return len(p), nil
}

// ending goes after a sentence.
func (o *output) ending() string {
	lines := strings.FieldsFunc(string(o.tail), func(r rune) bool { return r == '\n' || r == '\r' })
	if len(lines) == 0 {
		return ""
	}
	return ":\n  " + termtext.Lines(strings.Join(lines[max(len(lines)-shownLines, 0):], "\n  "))
}
