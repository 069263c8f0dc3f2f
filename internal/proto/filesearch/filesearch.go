// Package filesearch finds files by name and lines by content. It runs in a
// guest, as part of sbx's own binary, so the image needs no find or grep.
//
// A paused guest may hold an older binary, so [Request] and [Answer] only gain fields.
package filesearch

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"sbx/internal/base/problem"
	"sbx/internal/proto/filecopy"
)

// maxFound bounds the paths and the text of an answer, in bytes.
const maxFound = 32 << 10

// A Request says what to find.
type Request struct {
	// Path is a directory or a file. Empty means the working directory, and ~ is the home.
	Path string `json:"path,omitempty"`
	// Glob chooses among the files below Path. With no slash, it is for their names at any depth.
	Glob string `json:"glob,omitempty"`
	// Pattern is a regular expression for a line. Without one, every file is a find.
	Pattern string `json:"pattern,omitempty"`
	// Context is how many lines around each match are given too.
	Context int `json:"context,omitempty"`
	// FilesOnly gives each file that has a match, and none of its lines.
	FilesOnly bool `json:"files_only,omitempty"`
	// Ignored takes in what git ignores.
	Ignored bool `json:"ignored,omitempty"`
	// Limit is the most files or matching lines to give.
	Limit int `json:"limit"`
}

// A Find is a file, or one of its lines.
type Find struct {
	// Path begins with that of the request.
	Path string `json:"path"`
	Line int    `json:"line,omitempty"`
	Text string `json:"text,omitempty"`
	// Context marks a line that is only near a match.
	Context bool `json:"context,omitempty"`
}

// An Answer has the finds depth first, in the order of their names.
type Answer struct {
	Finds []Find `json:"finds"`
	// Full and Late say that the search ended early, at a limit of size or of time.
	Full bool `json:"full,omitempty"`
	Late bool `json:"late,omitempty"`
	// Long says that it was the answer's size that made it full, and not the request's limit.
	Long bool `json:"long,omitempty"`
	// NoText says that a pattern met no text file.
	NoText bool `json:"no_text,omitempty"`
	// Binary, Ignored and Unread count the files and directories that were passed over.
	Binary  int            `json:"binary,omitempty"`
	Ignored int            `json:"ignored,omitempty"`
	Unread  int            `json:"unread,omitempty"`
	Error   *problem.Error `json:"error,omitempty"`
}

type search struct {
	Request
	ctx     context.Context
	answer  Answer
	pattern *regexp.Regexp // nil if only names count
	// depth is how many names a path that fits the glob can have, or 0 for any number.
	depth int
	// matches and size are what counts towards the limits.
	matches, size int
	buffer        []byte
}

// Search answers with what it has found by the time that ctx ends.
func Search(ctx context.Context, req Request) Answer {
	s := &search{Request: req, ctx: ctx, answer: Answer{Finds: []Find{}, NoText: req.Pattern != ""}}
	if err := s.run(); err != nil {
		s.answer.Error = problem.From(err)
	}
	return s.answer
}

func (s *search) run() (err error) {
	if s.Pattern != "" {
		if s.pattern, err = regexp.Compile(s.Pattern); err != nil {
			return problem.New(problem.Invalid, "%.500s", err).Next("write it in RE2's syntax, which has no look-around and no back-references, or set literal")
		}
	}
	if !doublestar.ValidatePattern(s.Glob) {
		return problem.New(problem.Invalid, "%.200q is not a glob", s.Glob).Next("close each [ and {, or put a backslash before it")
	}
	info, err := filecopy.CheckSource(expand(s.Path))
	if err != nil {
		return err
	}
	if !info.IsDir() {
		s.visit(expand(s.Path), s.Path)
		return nil
	}
	s.narrow()
	dir, err := filepath.Abs(expand(s.Path))
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the start of the glob fits nothing
	} else if err != nil {
		return err
	}
	s.walk(dir, "", s.rulesAbove(dir))
	return nil
}

// narrow moves the directories that the glob begins with to the path. That spares a walk of
// the rest, and lets a glob reach into a directory that is ignored.
func (s *search) narrow() {
	if !strings.Contains(s.Glob, "/") {
		s.Glob = "**/" + cmp.Or(s.Glob, "*")
		return
	}
	base, rest := doublestar.SplitPattern(s.Glob)
	if s.Glob = cmp.Or(rest, "*"); path.IsAbs(base) || expand(base) != base {
		s.Path = base
	} else {
		s.Path = path.Join(s.Path, base)
	}
	if !strings.Contains(s.Glob, "**") {
		s.depth = strings.Count(s.Glob, "/") + 1
	}
}

func expand(name string) string {
	if rest, found := strings.CutPrefix(name, "~"); found && (rest == "" || rest[0] == '/') {
		return os.Getenv("HOME") + rest
	}
	return cmp.Or(name, ".")
}

func (s *search) ended() bool {
	s.answer.Late = s.ctx.Err() != nil
	return s.answer.Late || s.answer.Full
}

// walk follows no link, since one could lead in a circle. below is the way from the path to dir.
func (s *search) walk(dir, below string, inherited rules) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		s.answer.Unread++
	}
	ignored := s.rulesIn(dir, entries, inherited)
	for _, entry := range entries {
		file, name := filepath.Join(dir, entry.Name()), path.Join(below, entry.Name())
		switch {
		case s.ended():
			return
		case entry.Name() == ".git", file == "/proc", file == "/sys", file == "/dev":
		case entry.IsDir() && s.depth > 0 && strings.Count(name, "/")+1 >= s.depth:
		case !entry.IsDir() && !doublestar.MatchUnvalidated(s.Glob, name):
		case ignored.cover(file, entry.IsDir()):
			s.answer.Ignored++
		case entry.IsDir():
			s.walk(file, name, ignored)
		case entry.Type().IsRegular() || s.pattern == nil:
			s.visit(file, path.Join(s.Path, name))
		}
	}
}

func (s *search) visit(file, shown string) {
	if s.pattern == nil {
		s.add(Find{Path: shown})
	} else if err := s.scan(file, shown); err != nil {
		s.answer.Unread++
	}
}

func (s *search) add(f Find) {
	if !f.Context {
		s.matches++
	}
	if s.size += len(f.Path) + len(f.Text); s.matches > s.Limit || s.size > maxFound {
		s.answer.Full, s.answer.Long = true, s.matches <= s.Limit
		return
	}
	s.answer.Finds = append(s.answer.Finds, f)
}
