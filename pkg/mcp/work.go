package mcp

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// These keep a result within what a model can take in.
const (
	keptHead = 8 << 10
	keptTail = 24 << 10
	maxRead  = 64 << 10

	maxEdited = 8 << 20

	usualTimeout = 120
	maxTimeout   = 3600
)

func (s *server) addWork(protocol *sdk.Server) {
	add(protocol, "exec", destroys, "Run a shell command in a workspace and wait for it. A command that fails is a result with its exit code. "+
		"Start a server with `nohup CMD >log 2>&1 &`, and it goes on running.", s.exec)
	add(protocol, "read_file", reads, "Read a text file, up to 64 KiB at a time.", s.readFile)
	add(protocol, "write_file", destroys, "Make or replace a file, and the directories above it.", s.writeFile)
	add(protocol, "edit_file", destroys, "Replace a piece of text in a file. It must occur exactly once, unless all is set.", s.editFile)
	add(protocol, "preview_url", reads, "Give an address at which the user's browser reaches a web server in a workspace.", s.previewURL)
}

type command struct {
	target
	Command        string            `json:"command" jsonschema:"run by bash, or sh where there is none"`
	Workdir        string            `json:"workdir,omitempty"`
	Env            map[string]string `json:"env,omitempty"`
	Stdin          string            `json:"stdin,omitempty"`
	TimeoutSeconds int               `json:"timeout_seconds,omitempty" jsonschema:"120 by default, and 3600 at most"`
}

type outcome struct {
	ExitCode  int    `json:"exit_code"`
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	TimedOut  bool   `json:"timed_out"`
	Truncated bool   `json:"truncated" jsonschema:"the middle of a long output was cut, where the text says so"`
}

// resolve lets a relative path start in a repository that the agent had cloned.
func resolve(w api.Workspace, name string) string {
	if dir := w.Labels[workdirLabel]; dir != "" && !path.IsAbs(name) && !strings.HasPrefix(name, "~") {
		return dir + "/" + name
	}
	return name
}

func (s *server) exec(ctx context.Context, in command) (outcome, error) {
	w, err := s.usable(ctx, in.Workspace)
	if err != nil {
		return outcome{}, err
	}
	if in.TimeoutSeconds < 0 || in.TimeoutSeconds > maxTimeout {
		return outcome{}, problem.New(problem.Invalid, "timeout_seconds is out of range").Next("give up to %d, or run the command in the background", maxTimeout)
	}
	stdout, stderr := &termtext.Clip{Head: keptHead, Tail: keptTail}, &termtext.Clip{Head: keptHead, Tail: keptTail}
	exit, err := s.client.Run(ctx, w.Name, api.ExecRequest{
		Argv:    []string{"sh", "-c", `exec "$(command -v bash || echo sh)" -c "$0"`, in.Command},
		Workdir: resolve(w, in.Workdir), Env: in.Env, TimeoutMS: int64(cmp.Or(in.TimeoutSeconds, usualTimeout)) * 1000,
	}, client.Streams{Stdin: strings.NewReader(in.Stdin), Stdout: stdout, Stderr: stderr})
	return outcome{exit.Code, clipped(stdout), clipped(stderr), exit.TimedOut, stdout.Omitted()+stderr.Omitted() > 0}, err
}

func clipped(b *termtext.Clip) string {
	gap := ""
	if b.Omitted() > 0 {
		gap = fmt.Sprintf("\n[... %d bytes were cut here ...]\n", b.Omitted())
	}
	return strings.ToValidUTF8(string(b.Start())+gap+string(b.End()), "\uFFFD")
}

type file struct {
	target
	Path string `json:"path" jsonschema:"in the workspace; a relative one starts in its working directory"`
}

type contents struct {
	Content    string `json:"content"`
	Truncated  bool   `json:"truncated" jsonschema:"the file goes on"`
	NextOffset int64  `json:"next_offset,omitempty" jsonschema:"where it goes on"`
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

func (s *server) readFile(ctx context.Context, in struct {
	file
	Offset int64 `json:"offset,omitempty" jsonschema:"in bytes"`
}) (contents, error) {
	w, err := s.usable(ctx, in.Workspace)
	if err != nil {
		return contents{}, err
	}
	data, more, err := s.read(ctx, w, in.Path, in.Offset, maxRead)
	if err == nil && bytes.IndexByte(data, 0) >= 0 {
		err = problem.New(problem.Invalid, "%s is not text", in.Path).Next("look at it with exec, as with od or base64")
	}
	if !more {
		return contents{Content: string(data)}, err
	}
	// The cut falls between two characters.
	end := len(data) - 1
	for end > len(data)-utf8.UTFMax && !utf8.RuneStart(data[end]) {
		end--
	}
	return contents{string(data[:end]), true, in.Offset + int64(end)}, err
}

type written struct {
	Bytes        int `json:"bytes"`
	Replacements int `json:"replacements,omitempty"`
}

func (s *server) writeFile(ctx context.Context, in struct {
	file
	Content string `json:"content"`
}) (written, error) {
	w, err := s.usable(ctx, in.Workspace)
	if err == nil {
		err = s.client.WriteFile(ctx, w.Name, resolve(w, in.Path), strings.NewReader(in.Content), client.FileOptions{})
	}
	return written{Bytes: len(in.Content)}, err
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
	// Agents send several edits of one file at once.
	s.editing.Lock()
	defer s.editing.Unlock()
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

// apply takes the line ends of a file that has only CRLF, which an agent does not see.
func (e edit) apply(text string) (_ string, count int, _ error) {
	if lines := strings.Count(text, "\n"); lines > 0 && strings.Count(text, "\r\n") == lines {
		crlf := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")
		e.Old, e.New = crlf.Replace(e.Old), crlf.Replace(e.New)
	}
	switch count = strings.Count(text, e.Old); {
	case e.Old == "" || count == 0:
		return "", 0, problem.New(problem.NotFound, "old_text is not in %s", e.Path).Next("read the file, and copy the text exactly, with its white space")
	case count > 1 && !e.All:
		return "", 0, problem.New(problem.Conflict, "old_text is in %s %d times", e.Path, count).Next("include more of what surrounds it, or set all")
	case len(text)+count*(len(e.New)-len(e.Old)) > 2*maxEdited:
		return "", 0, problem.New(problem.Invalid, "%s would grow beyond %s", e.Path, units.FormatSize(2*maxEdited)).Next("change it with exec")
	}
	return strings.ReplaceAll(text, e.Old, e.New), count, nil
}

type address struct {
	URL string `json:"url"`
}

func (s *server) previewURL(ctx context.Context, in struct {
	target
	Port int `json:"port"`
}) (address, error) {
	if _, err := s.usable(ctx, in.Workspace); err != nil {
		return address{}, err
	}
	preview, err := s.client.Preview(ctx, in.Workspace, in.Port)
	return address{preview.URL}, err
}
