package filesearch

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
)

const (
	// sniffed is how much of a file must be free of NUL bytes for it to count as text.
	sniffed = 8 << 10
	maxLine = 16 << 20
	// maxShown keeps a minified file from filling the answer.
	maxShown = 400
)

// scan adds the lines of a text file that match, and those around them.
func (s *search) scan(file, shown string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	if s.buffer == nil {
		s.buffer = make([]byte, sniffed+64<<10)
	}
	n, err := f.Read(s.buffer[:sniffed])
	if bytes.IndexByte(s.buffer[:n], 0) >= 0 {
		s.answer.Binary++
		return nil
	}
	if s.answer.NoText = false; errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	lines := bufio.NewScanner(io.MultiReader(bytes.NewReader(bytes.TrimPrefix(s.buffer[:n], []byte(byteOrderMark))), f))
	lines.Buffer(s.buffer[sniffed:], maxLine)
	var before []Find
	for number, after := 1, 0; lines.Scan() && !s.ended(); number++ {
		switch line := lines.Bytes(); {
		case s.pattern.Match(line):
			if s.FilesOnly {
				s.add(Find{Path: shown})
				return nil
			}
			if s.matches < s.Limit {
				for _, near := range before {
					s.add(near)
				}
			}
			s.add(Find{Path: shown, Line: number, Text: excerpt(line, s.pattern.FindIndex(line)[0])})
			before, after = nil, s.Context
		case after > 0:
			s.add(Find{shown, number, excerpt(line, 0), true})
			after--
		case s.Context > 0:
			before = append(before[max(len(before)+1-s.Context, 0):], Find{shown, number, excerpt(line, 0), true})
		}
	}
	return lines.Err()
}

// excerpt gives a line, or of a long one the part around an offset.
func excerpt(line []byte, at int) string {
	if len(line) <= maxShown {
		return string(line)
	}
	start := min(max(at-maxShown/4, 0), len(line)-maxShown)
	text := strings.ToValidUTF8(string(line[start:start+maxShown]), "")
	if start > 0 {
		text = "…" + text
	}
	if start+maxShown < len(line) {
		text += "…"
	}
	return text
}
