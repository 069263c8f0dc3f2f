package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"sbx/internal/base/problem"
	"sbx/pkg/client"
)

// maxRead keeps a result within what a model can take in.
const maxRead = 64 << 10

type reading struct {
	file
	Offset int64 `json:"offset,omitempty" jsonschema:"in bytes; to go by lines, use line instead"`
	Line   int   `json:"line,omitempty" jsonschema:"the first line to read, counted from 1"`
	Lines  int   `json:"lines,omitempty" jsonschema:"how many lines to read"`
}

type contents struct {
	Content    string `json:"content"`
	Truncated  bool   `json:"truncated" jsonschema:"the file goes on"`
	NextOffset int64  `json:"next_offset,omitempty" jsonschema:"where it goes on"`
	Line       int    `json:"line,omitempty" jsonschema:"the number of the first line, in a read by lines"`
	NextLine   int    `json:"next_line,omitempty" jsonschema:"the line at which it goes on"`
	Image      string `json:"image,omitempty" jsonschema:"the media type of an image, which is attached in place of the content"`

	pictures
}

func (c contents) text() string {
	var out page
	switch {
	case c.Image != "":
		out.note("an image, %s", c.Image)
	case c.Content == "":
		out.note("there is nothing to read")
	case c.Line == 0:
		out.block(c.Content)
	default:
		for i, line := range strings.Split(strings.TrimSuffix(c.Content, "\n"), "\n") {
			out.line("%d\t%s", c.Line+i, strings.TrimSuffix(line, "\r"))
		}
	}
	if !utf8.ValidString(c.Content) {
		out.note("some bytes are not UTF-8, and show as \uFFFD; edit_file keeps them, and write_file would not")
	}
	if c.NextLine > 0 {
		out.note("the file goes on: call read_file with line %d", c.NextLine)
	} else if c.Truncated {
		out.note("the file goes on: call read_file with offset %d", c.NextOffset)
	}
	return out.String()
}

func (s *server) readFile(ctx context.Context, in reading) (contents, error) {
	w, err := s.usable(ctx, in.Workspace)
	switch {
	case err != nil:
		return contents{}, err
	case in.Line < 0 || in.Lines < 0:
		return contents{}, problem.New(problem.Invalid, "line and lines cannot be negative").Next("count from 1; for the end of a file, call exec with tail")
	case in.Offset != 0 && (in.Line > 0 || in.Lines > 0):
		return contents{}, problem.New(problem.Invalid, "offset counts bytes, so it cannot go with line or lines").Next("leave offset out, and give the first line as line")
	}
	r, err := s.client.ReadFile(ctx, w.Name, resolve(w, in.Path), client.FileOptions{Offset: in.Offset})
	if err != nil {
		return contents{}, err
	}
	defer r.Close()
	return in.from(r)
}

// from takes the file from the offset on.
func (in reading) from(file io.Reader) (out contents, _ error) {
	r := bufio.NewReaderSize(file, maxRead+1)
	if in.Line > 0 || in.Lines > 0 {
		out.Line = max(in.Line, 1)
	}
	skipped, lines, err := skipLines(r, out.Line-1)
	var data []byte
	if err == nil {
		data, err = r.Peek(maxRead + 1)
	}
	switch binary := bytes.IndexByte(data[:min(len(data), maxRead)], 0) >= 0; {
	case err != nil && !errors.Is(err, io.EOF):
		return out, err
	case len(data) == 0 && out.Line > 1:
		return out, problem.New(problem.Invalid, "%s ends at line %d", in.Path, lines).Next("give an earlier line")
	case binary && in.Offset+skipped == 0 && imageType(data) != "":
		return in.image(imageType(data), r)
	case binary:
		return out, problem.New(problem.Invalid, "%s is not text", in.Path).Next("look at it with exec, as with od or base64")
	}
	end := len(data)
	if end > maxRead {
		// The cut falls between two characters.
		end = maxRead - 1
		for end > maxRead-utf8.UTFMax && !utf8.RuneStart(data[end]) {
			end--
		}
	}
	if out.Line > 0 {
		// A line that is too long by itself is cut, and goes on at an offset.
		if size, count := firstLines(data[:min(len(data), maxRead)], in.Lines); count > 0 && size < len(data) && (count == in.Lines || len(data) > maxRead) {
			end, out.NextLine = size, out.Line+count
		}
	}
	if out.Content, out.Truncated = string(data[:end]), end < len(data); out.Truncated {
		out.NextOffset = in.Offset + skipped + int64(end)
	}
	return out, nil
}

// skipLines gives the size and the number of the lines that it has passed, the last of which may have no end.
func skipLines(r *bufio.Reader, count int) (size int64, lines int, _ error) {
	for begun := false; lines < count; {
		part, err := r.ReadSlice('\n')
		size, begun = size+int64(len(part)), begun || len(part) > 0
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if begun {
			lines, begun = lines+1, false
		}
		if err != nil {
			return size, lines, err
		}
	}
	return size, lines, nil
}

// firstLines measures the lines of data that have an end: all of them, if most is 0.
func firstLines(data []byte, most int) (size, count int) {
	for line := range bytes.Lines(data) {
		if line[len(line)-1] != '\n' || most > 0 && count == most {
			break
		}
		size, count = size+len(line), count+1
	}
	return size, count
}

func (in reading) image(kind string, r io.Reader) (out contents, _ error) {
	data, err := io.ReadAll(io.LimitReader(r, maxImage+1))
	if err != nil {
		return out, err
	}
	if _, err := out.attach(data); err != nil {
		return out, problem.New(problem.Invalid, "the image %s %w", in.Path, err).Next("convert it to a smaller one with exec, and read that")
	}
	out.Image = kind
	return out, nil
}
