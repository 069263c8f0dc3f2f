package filecopy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
)

const (
	upload   = "upload"
	download = "download"
	matching = "glob"

	maxReport = 256 << 10

	// unknownCopy is what the agents of released versions say too.
	unknownCopy = "this is no copy that the agent knows"
)

// A report is one line of what the guest's end writes to its stderr.
type report struct {
	Notice string         `json:"notice,omitempty"`
	Error  *problem.Error `json:"error,omitempty"`
}

// Command gives the arguments with which the agent runs [Serve].
func Command(req api.CopyRequest) []string {
	if req.Upload {
		return []string{agentproto.ProgramCopy, upload, string(req.Path), string(req.Base)}
	}
	if req.Glob {
		return []string{agentproto.ProgramCopy, matching, string(req.Path)}
	}
	return []string{agentproto.ProgramCopy, download, string(req.Path)}
}

// Serve is the guest's end of a copy. It runs as the user, in the workspace's directory, and returns its exit code.
func Serve(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	reports := json.NewEncoder(stderr)
	ctx := progress.With(context.Background(), func(e progress.Event) {
		if e.Notice != "" {
			_ = reports.Encode(report{Notice: e.Notice})
		}
	})
	var err error
	switch {
	case len(args) == 3 && args[0] == upload:
		err = Unpack(ctx, stdin, Destination{Path: expand(args[1]), Base: args[2], AnyLinks: true})
	case len(args) == 2 && args[0] == download:
		err = Pack(ctx, stdout, expand(args[1]))
	case len(args) == 2 && args[0] == matching:
		err = packGlob(ctx, stdout, args[1])
	case len(args) == 3 && args[0] == opRead:
		err = ReadFile(stdout, expand(args[1]), number(args[2]))
	case len(args) == 3 && args[0] == opWrite:
		err = writeFile(stdin, expand(args[1]), args[2])
	case len(args) == 4 && args[0] == opList:
		err = listDirectory(stdout, expand(args[1]), int(number(args[2])), int(number(args[3])))
	default:
		err = errors.New(unknownCopy)
	}
	return Report(stderr, err)
}

// Report writes a failure as [Reports] reads it, and gives the exit code that goes with it.
func Report(stderr io.Writer, err error) int {
	if err == nil {
		return 0
	}
	p := problem.From(err)
	if errors.Is(err, syscall.ENOSPC) {
		p.Hint = "free some space in the workspace"
	}
	_ = json.NewEncoder(stderr).Encode(report{Error: p})
	return 1
}

func expand(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return os.Getenv("HOME") + path[1:]
	}
	return cmp.Or(path, ".")
}

// Reports collects the stderr of [Serve], up to a limit.
type Reports struct{ text []byte }

func (r *Reports) Write(p []byte) (int, error) {
	r.text = append(r.text, p[:min(len(p), maxReport-len(r.text))]...)
	return len(p), nil
}

// Outcome passes the notices on, and gives the failure if code says that there was one.
func (r *Reports) Outcome(ctx context.Context, workspace string, code int) error {
	failure := problem.New(problem.Unavailable, "in %s: the copy ended with code %d: %.200q", workspace, code, r.text).Next("try again")
	notices := 0
	for line := range strings.Lines(string(r.text)) {
		var said report
		_ = json.Unmarshal([]byte(line), &said) // anything else is quoted above
		if said.Error != nil && said.Error.Message == unknownCopy {
			failure = problem.New(problem.Conflict, "%s has the agent of an older sbx, which cannot do this copy", workspace).
				Next("a boot from disk replaces it: `sbx stop` and `sbx start` the workspace, or the one that its snapshot is taken of")
		} else if said.Error != nil {
			failure = problem.New(problem.Unavailable, "in %s: %.2000s", workspace, said.Error.Message).Next("%.500s", said.Error.Hint)
			if said.Error.Code == problem.NotFound || said.Error.Code == problem.Exists || said.Error.Code == problem.Conflict {
				failure.Code = said.Error.Code
			}
		} else if notices++; said.Notice != "" && notices <= maxNotices+1 {
			progress.Notice(ctx, "in %s: %.2000s", workspace, said.Notice)
		}
	}
	if code == 0 {
		return nil
	}
	return failure
}
