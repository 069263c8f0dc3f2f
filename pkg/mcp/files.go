package mcp

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const maxEdited = 8 << 20

func (s *server) addFiles(protocol *sdk.Server) {
	add(s, protocol, "read_file", reads, "Read a text file, up to 64 KiB at a time, or look at a PNG, JPEG, GIF or WebP image. With line or lines, each line is shown after its number.", s.readFile)
	add(s, protocol, "write_file", destroys, "Make or replace a file, and the directories above it.", s.writeFile)
	add(s, protocol, "edit_file", destroys, "Replace a piece of text in a file. It must occur exactly once, unless all is set.", s.editFile)
}

type file struct {
	target
	Path string `json:"path" jsonschema:"in the workspace; a relative one starts in its working directory"`
}

// read gives up to limit bytes, and says whether there are more.
func (s *server) read(ctx context.Context, w api.Workspace, name string, offset int64, limit int) (data []byte, more bool, _ error) {
	r, err := s.client.ReadFile(ctx, w.Name, resolve(w, name), client.FileOptions{Offset: offset})
	if err != nil {
		return nil, false, err
	}
	defer r.Close()
	data, err = io.ReadAll(io.LimitReader(r, int64(limit)+1))
	return data[:min(len(data), limit)], len(data) > limit, err
}

type written struct {
	Bytes        int `json:"bytes"`
	Replacements int `json:"replacements,omitempty"`
}

func (w written) text() string {
	if w.Replacements > 0 {
		return fmt.Sprintf("replaced %d; the file now has %d bytes", w.Replacements, w.Bytes)
	}
	return fmt.Sprintf("wrote %d bytes", w.Bytes)
}

func (s *server) writeFile(ctx context.Context, in struct {
	file
	Content string `json:"content"`
}) (written, error) {
	w, err := s.usable(ctx, in.Workspace)
	if err != nil {
		return written{}, err
	}
	release, err := s.editing.take(ctx, w.Name)
	if err != nil {
		return written{}, err
	}
	defer release()
	return written{Bytes: len(in.Content)}, s.client.WriteFile(ctx, w.Name, resolve(w, in.Path), strings.NewReader(in.Content), client.FileOptions{})
}

type edit struct {
	file
	Old string `json:"old_text"`
	New string `json:"new_text"`
	All bool   `json:"all,omitempty"`
}

func (s *server) editFile(ctx context.Context, in edit) (written, error) {
	w, err := s.usable(ctx, in.Workspace)
	if err != nil {
		return written{}, err
	}
	// Agents send several edits of one file at once, and a file has many paths.
	release, err := s.editing.take(ctx, w.Name)
	if err != nil {
		return written{}, err
	}
	defer release()
	data, more, err := s.read(ctx, w, in.Path, 0, maxEdited)
	if more {
		err = problem.New(problem.Invalid, "%s is larger than %s", in.Path, units.FormatSize(maxEdited)).Next("change it with exec, as with sed")
	}
	if err != nil {
		return written{}, err
	}
	text, count, err := in.apply(string(data))
	if err == nil {
		err = s.client.WriteFile(ctx, w.Name, resolve(w, in.Path), strings.NewReader(text), client.FileOptions{})
	}
	return written{len(text), count}, err
}

// apply takes the line ends of the file, which an agent does not see.
func (e edit) apply(text string) (_ string, count int, _ error) {
	crlf := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")
	if lines := strings.Count(text, "\n"); lines > 0 && strings.Count(text, "\r\n") == lines {
		e.Old, e.New = crlf.Replace(e.Old), crlf.Replace(e.New)
	}
	replace := func() string { return strings.ReplaceAll(text, e.Old, e.New) }
	if count = strings.Count(text, e.Old); count == 0 && strings.Contains(text, "\r\n") {
		// The file has both kinds.
		either := strings.NewReplacer("\r\n", `\r?\n`, "\n", `\r?\n`).Replace(regexp.QuoteMeta(e.Old))
		if old, err := regexp.Compile(either); err == nil {
			count = len(old.FindAllStringIndex(text, -1))
			replace = func() string { return old.ReplaceAllLiteralString(text, crlf.Replace(e.New)) }
		}
	}
	switch {
	case e.Old == "" || count == 0:
		return "", 0, problem.New(problem.NotFound, "old_text is not in %s", e.Path).Next("call read_file, and copy the text exactly, with its white space and without line numbers")
	case count > 1 && !e.All:
		return "", 0, problem.New(problem.Conflict, "old_text is in %s %d times", e.Path, count).Next("include more of what surrounds it, or set all")
	case len(text)+count*(len(e.New)-len(e.Old)) > 2*maxEdited:
		return "", 0, problem.New(problem.Invalid, "%s would grow beyond %s", e.Path, units.FormatSize(2*maxEdited)).Next("change it with exec")
	}
	return replace(), count, nil
}
