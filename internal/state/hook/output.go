package hook

import (
	"bytes"
	"strings"
	"sync"
)

const (
	// maxLine is where a line that has no end is broken.
	maxLine = 4096

	tailLines     = 12
	tailLineBytes = 200
)

// An output turns what a command writes into lines, and keeps the last few.
type output struct {
	prefix string
	show   func(lines string)

	mu      sync.Mutex
	partial []byte
	tail    []string
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var lines []string
	rest := append(o.partial, p...)
	for {
		if end := bytes.IndexByte(rest[:min(len(rest), maxLine+1)], '\n'); end >= 0 {
			lines, rest = append(lines, string(rest[:end])), rest[end+1:]
		} else if len(rest) > maxLine {
			lines, rest = append(lines, string(rest[:maxLine])), rest[maxLine:]
		} else {
			break
		}
	}
	o.partial = append(o.partial[:0], rest...)
	o.emit(lines)
	return len(p), nil
}

// finish shows a last line that has no end, and gives the tail.
func (o *output) finish() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.partial) > 0 {
		o.emit([]string{string(o.partial)})
		o.partial = nil
	}
	tail := o.tail
	o.tail = nil
	return tail
}

func (o *output) emit(lines []string) {
	var text strings.Builder
	for _, line := range lines {
		line = plain(line)
		text.WriteString(o.prefix + line + "\n")
		if len(line) > tailLineBytes {
			line = strings.ToValidUTF8(line[:tailLineBytes], "") + "..."
		}
		if strings.TrimSpace(line) != "" {
			o.tail = append(o.tail[max(len(o.tail)+1-tailLines, 0):], line)
		}
	}
	if text.Len() > 0 {
		o.show(text.String())
	}
}

// plain gives what a terminal would be left showing of a line: the last state
// of a progress bar, with no colours. Whoever prints it still escapes the rest.
func plain(line string) string {
	line = strings.TrimRight(line, "\r")
	line = line[strings.LastIndexByte(line, '\r')+1:]
	var out strings.Builder
	for {
		before, after, found := strings.Cut(line, "\x1b[")
		out.WriteString(before)
		end := strings.IndexFunc(after, func(r rune) bool { return r >= '@' && r <= '~' })
		if !found || end < 0 {
			return out.String()
		}
		line = after[end+1:]
	}
}
