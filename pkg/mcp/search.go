package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/proto/filesearch"
	"sbx/internal/sys/payload"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	usualFinds = 200
	maxFinds   = 2000
	maxContext = 20
	maxEntries = 500

	// searchLimit, in milliseconds, is for a guest that does not end the search by itself.
	searchLimit = 2 * 60 * 1000
	maxAnswer   = 4 << 20
)

func (s *server) addSearch(protocol *sdk.Server) {
	add(s, protocol, "list_files", reads, "List one directory, with each entry's type and size.", s.listFiles)
	add(s, protocol, "glob", reads, "Find files by name, in a whole tree. It passes over what git ignores.", s.glob)
	add(s, protocol, "search", reads, "Find the lines of text files that match a regular expression, in a whole tree. It passes over what git ignores.", s.search)
}

type place struct {
	target
	Path string `json:"path,omitempty" jsonschema:"the working directory by default, in which a relative one starts"`
}

type directory struct {
	Entries    []api.File `json:"entries"`
	NextOffset int        `json:"next_offset,omitempty" jsonschema:"where it goes on, if it does"`
}

func (d directory) text() string {
	var out page
	for _, e := range d.Entries {
		switch name := termtext.Line(e.Name); e.Type {
		case "directory":
			out.line("%s/", name)
		case "file":
			out.line("%s  (%d bytes)", name, e.SizeBytes)
		default:
			out.line("%s  (%s)", name, e.Type)
		}
	}
	if len(d.Entries) == 0 {
		out.note("no entries")
	} else if d.NextOffset > 0 {
		out.note("there are more: call list_files with offset %d", d.NextOffset)
	}
	return out.String()
}

func (s *server) listFiles(ctx context.Context, in struct {
	place
	Offset int `json:"offset,omitempty" jsonschema:"how many entries to skip"`
}) (directory, error) {
	w, err := s.usable(ctx, in.Workspace)
	if err != nil {
		return directory{}, err
	}
	if in.Offset < 0 {
		return directory{}, problem.New(problem.Invalid, "offset is negative").Next("leave it out to start at the first entry")
	}
	entries, err := s.client.ListFiles(ctx, w.Name, resolve(w, in.Path), client.FileOptions{})
	if err != nil {
		return directory{}, err
	}
	if entries = entries[min(in.Offset, len(entries)):]; len(entries) > maxEntries {
		return directory{entries[:maxEntries], in.Offset + maxEntries}, nil
	}
	return directory{Entries: append([]api.File{}, entries...)}, nil
}

// A tree is where to look, and how hard.
type tree struct {
	place
	Ignored bool `json:"ignored,omitempty" jsonschema:"look also in what git ignores, such as dependencies and build output"`
	Limit   int  `json:"limit,omitempty" jsonschema:"the most results: 200 by default, and 2000 at most"`
}

type found struct {
	Matches   []filesearch.Find `json:"matches"`
	Truncated bool              `json:"truncated" jsonschema:"the search ended early, so there may be more"`

	asked  filesearch.Request
	answer filesearch.Answer
}

// text has the form of grep's output.
func (f found) text() string {
	var out page
	for _, m := range f.Matches {
		switch name := termtext.Line(m.Path); {
		case m.Line == 0:
			out.line("%s", name)
		case m.Context:
			out.line("%s-%d-%s", name, m.Line, m.Text)
		default:
			out.line("%s:%d:%s", name, m.Line, m.Text)
		}
	}
	switch {
	case f.answer.Late:
		out.note("the search ran out of time: narrow the path")
	case f.answer.Full && (f.answer.Long || f.asked.Limit == maxFinds):
		out.note("there are more than a result can hold: narrow the path or the pattern")
	case f.answer.Full:
		out.note("there are more: narrow the path or the pattern, or raise limit")
	case len(f.Matches) == 0:
		out.note("%s", strings.Join(f.whyNothing(), "; "))
	}
	if f.answer.Unread > 0 {
		out.note("%d of the files and directories could not be read; exec with sudo may read them", f.answer.Unread)
	}
	return out.String()
}

// whyNothing keeps an agent from taking a search that could find nothing for proof that there is nothing.
func (f found) whyNothing() []string {
	why := []string{"nothing matches"}
	switch {
	case f.answer.NoText && f.answer.Binary > 0:
		why = append(why, "search passes over binary files, and there were no others")
	case f.asked.Glob != "" && (f.answer.NoText || f.asked.Pattern == ""):
		why = append(why, "no file fits the glob, which starts in path, fits no directory, has no ! and takes choices as {a,b}")
	case strings.Contains(f.asked.Pattern, "\n") || strings.Contains(f.asked.Pattern, `\n`):
		why = append(why, "a match cannot span lines")
	}
	if f.answer.Ignored > 0 {
		why = append(why, "set ignored to look also in what git ignores")
	}
	return why
}

func (s *server) glob(ctx context.Context, in struct {
	tree
	Pattern string `json:"pattern" jsonschema:"with * ? [a-z] {a,b} and **, as src/**/*.{ts,tsx}; one with no slash, as *.go, is for names at any depth"`
}) (found, error) {
	return s.find(ctx, in.tree, filesearch.Request{Glob: in.Pattern})
}

func (s *server) search(ctx context.Context, in struct {
	tree
	Pattern    string `json:"pattern" jsonschema:"a regular expression in RE2's syntax, matched against each line"`
	Literal    bool   `json:"literal,omitempty" jsonschema:"take the pattern as plain text"`
	IgnoreCase bool   `json:"ignore_case,omitempty"`
	Glob       string `json:"glob,omitempty" jsonschema:"look only in the files that fit this, as *.go"`
	Context    int    `json:"context,omitempty" jsonschema:"how many lines to show before and after each match, up to 20"`
	FilesOnly  bool   `json:"files_only,omitempty" jsonschema:"name the files that match, without their lines"`
}) (found, error) {
	switch {
	case in.Pattern == "":
		return found{}, problem.New(problem.Invalid, "pattern is empty").Next("give the text to look for, or call glob to find files by name")
	case in.Context < 0 || in.Context > maxContext:
		return found{}, problem.New(problem.Invalid, "context is out of range").Next("give up to %d, or call read_file with line and lines", maxContext)
	case in.Literal:
		in.Pattern = regexp.QuoteMeta(in.Pattern)
	}
	if in.IgnoreCase {
		in.Pattern = "(?i)" + in.Pattern
	}
	return s.find(ctx, in.tree, filesearch.Request{Pattern: in.Pattern, Glob: in.Glob, Context: in.Context, FilesOnly: in.FilesOnly})
}

// find has the guest's own copy of sbx do the search, with the user's rights.
func (s *server) find(ctx context.Context, in tree, req filesearch.Request) (found, error) {
	w, err := s.usable(ctx, in.Workspace)
	if err != nil {
		return found{}, err
	}
	if in.Limit < 0 || in.Limit > maxFinds {
		return found{}, problem.New(problem.Invalid, "limit is out of range").Next("give up to %d", maxFinds)
	}
	req.Path, req.Ignored, req.Limit = in.Path, in.Ignored, cmp.Or(in.Limit, usualFinds)
	asked, _ := json.Marshal(req) // plain values
	var failure error
	for _, argv := range payload.Commands("mcp", "find", string(asked)) {
		stdout, stderr := &termtext.Clip{Head: maxAnswer}, &termtext.Clip{Head: 200}
		exit, err := s.client.Run(ctx, w.Name, api.ExecRequest{Argv: argv, Workdir: resolve(w, ""), TimeoutMS: searchLimit}, client.Streams{Stdout: stdout, Stderr: stderr})
		var answer filesearch.Answer
		switch {
		case err != nil:
			return found{}, err
		case exit.Code == 0 && json.Unmarshal(stdout.Start(), &answer) == nil:
			if answer.Error != nil {
				return found{}, answer.Error
			}
			return found{append([]filesearch.Find{}, answer.Finds...), answer.Full || answer.Late, req, answer}, nil
		case exit.TimedOut:
			return found{}, problem.New(problem.Timeout, "the search in %s did not end", w.Name).Next("narrow the path")
		case strings.Contains(string(stderr.Start()), `"find"`):
			return found{}, problem.New(problem.Conflict, "%s was booted by an older sbx, which cannot search", w.Name).Next("call exec with grep or find; or, %s", rebootAdvice)
		}
		failure = cmp.Or(failure, fmt.Errorf("code %d: %q", exit.Code, stderr.Start()))
	}
	return found{}, problem.New(problem.Unavailable, "the search in %s ended with %w", w.Name, failure).Next("call exec with grep or find")
}
