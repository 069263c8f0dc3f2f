package e2b

import (
	"cmp"
	_ "embed"
	"fmt"
	"io"
	"math"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// maxListing bounds what a guest says of a directory.
const maxListing = 32 * units.MiB

//go:embed volume.sh
var volumeScript string

// An entry is a path of a volume.
type entry struct {
	Name   string    `json:"name"`
	Path   string    `json:"path"`
	Type   string    `json:"type"`
	Size   int64     `json:"size"`
	Mode   uint32    `json:"mode"`
	UID    uint32    `json:"uid"`
	GID    uint32    `json:"gid"`
	Atime  time.Time `json:"atime"`
	Mtime  time.Time `json:"mtime"`
	Ctime  time.Time `json:"ctime"`
	Target string    `json:"target,omitempty"`
}

// A contentCall is a call on one path of a volume.
type contentCall struct {
	*call
	client *client.Client
	at     place
	// path starts with a dot, and the others are -1 unless they are given.
	path                  string
	uid, gid, mode, depth int64
}

func (s *Server) volumeContent(c *call) error {
	v, err := s.findVolume(c.ctx, c.PathValue("id"))
	if err != nil && !failedWith(err, problem.NotFound) {
		return err
	} else if err != nil || !same(c.Header.Get("Authorization"), "Bearer "+s.volumeToken(v)) {
		return noVolumeToken()
	}
	cc := contentCall{call: c, client: s.Client}
	work := map[string]func() error{
		"GET path":    func() error { return cc.describe(http.StatusOK, "stat") },
		"PATCH path":  func() error { return cc.describe(http.StatusOK, "change") },
		"POST dir":    func() error { return cc.describe(http.StatusCreated, "mkdir") },
		"DELETE path": cc.remove, "GET dir": cc.list, "GET file": cc.read, "PUT file": cc.write,
	}[c.Method+" "+c.PathValue("kind")]
	if work == nil {
		return unsupportedCall(c)
	}
	if err := cc.parse(); err != nil {
		return err
	}
	if cc.at, err = s.reachVolume(c.ctx, v.Name); err != nil {
		return err
	}
	defer cc.at.leave()
	return work()
}

func (c *contentCall) parse() error {
	var failures [4]error
	c.uid, failures[0] = c.number("uid", -1, math.MaxInt32)
	c.gid, failures[1] = c.number("gid", -1, math.MaxInt32)
	c.mode, failures[2] = c.number("mode", -1, 0o7777)
	c.depth, failures[3] = c.number("depth", 1, 1000)
	c.path = strings.TrimSuffix("."+path.Clean("/"+c.query("path")), "/")
	if c.Method != http.MethodPatch {
		return cmp.Or(failures[:]...)
	}
	asked := struct{ UID, GID, Mode int32 }{-1, -1, -1}
	if err := c.decode(&asked); err != nil {
		return err
	}
	if c.uid, c.gid, c.mode = int64(asked.UID), int64(asked.GID), int64(asked.Mode); c.mode > 0o7777 {
		return invalid("%d is not a mode", c.mode)
	}
	return nil
}

func (c *contentCall) run(verb string, out io.Writer) error {
	given := func(n int64, base int) string {
		if n < 0 {
			return ""
		}
		return strconv.FormatInt(n, base)
	}
	argv := []string{"/bin/sh", "-c", volumeScript, "sh", verb, c.at.path, c.path, given(c.uid, 10), given(c.gid, 10), given(c.mode, 8), c.query("force"), given(c.depth, 10)}
	said := &boundedBuffer{limit: units.KiB}
	exit, err := c.client.Run(c.ctx, c.at.workspace, api.ExecRequest{Argv: argv, User: "root", Workdir: "/"}, client.Streams{Stdout: out, Stderr: said})
	if err != nil || exit.Code == 0 {
		return err
	}
	code := map[int]problem.Code{4: problem.NotFound, 5: problem.Exists, 6: problem.Invalid}[exit.Code]
	return problem.New(cmp.Or(code, problem.Unavailable), "%.200q: %s", c.query("path"), termtext.Line(strings.TrimSpace(said.kept.String())))
}

func (c *contentCall) entries(verb string) ([]entry, error) {
	out := &boundedBuffer{limit: maxListing}
	if err := c.run(verb, out); err != nil {
		return nil, err
	}
	if out.full {
		return nil, invalid("the directory has too many entries for one reply").Next("list it with less depth")
	}
	return parseEntries(out.kept.String())
}

// parseEntries reads what the script's describe prints.
func parseEntries(text string) ([]entry, error) {
	parts, targets := strings.Split(text, "\x00"), map[string]string{}
	for i := 1; i+1 < len(parts); i += 2 {
		targets[parts[i]] = strings.TrimSuffix(parts[i+1], "\n")
	}
	entries := []entry{}
	for _, line := range strings.SplitAfter(parts[0], "//\n") {
		if line == "" {
			continue
		}
		var e entry
		var times [3]int64
		_, err := fmt.Sscanf(line, "%x %d %d %d %d %d %d", &e.Mode, &e.UID, &e.GID, &e.Size, &times[0], &times[1], &times[2])
		fields := strings.SplitN(strings.TrimSuffix(line, "//\n"), " ", 8)
		if err != nil || len(fields) < 8 {
			return nil, problem.New(problem.Unavailable, "the guest that has the volume described a file in a way that cannot be read")
		}
		// JSON has no year past 9999.
		at := func(seconds int64) time.Time { return time.Unix(min(max(seconds, 0), 1<<37), 0).UTC() }
		e.Type = cmp.Or(map[uint32]string{0o10: "file", 0o04: "directory", 0o12: "symlink"}[e.Mode>>12], "unknown")
		e.Path, e.Target, e.Mode = path.Join("/", fields[7]), targets[fields[7]], e.Mode&0o7777
		e.Name, e.Atime, e.Mtime, e.Ctime = path.Base(e.Path), at(times[0]), at(times[1]), at(times[2])
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.Path, b.Path) })
	return entries, nil
}

func (c *contentCall) describe(status int, verb string) error {
	entries, err := c.entries(verb)
	if err != nil {
		return err
	} else if len(entries) != 1 {
		return problem.New(problem.Unavailable, "the guest that has the volume did not describe %.200q", c.query("path"))
	}
	return c.reply(status, entries[0])
}

func (c *contentCall) list() error {
	entries, err := c.entries("list")
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, entries)
}

func (c *contentCall) remove() error {
	if err := c.run("remove", nil); err != nil {
		return err
	}
	return c.reply(http.StatusNoContent, nil)
}

func (c *contentCall) read() error {
	c.w.Header().Set("Content-Type", "application/octet-stream")
	body := &begunWriter{Writer: c.w}
	err := c.run("read", body)
	if err != nil && body.begun {
		panic(http.ErrAbortHandler) // the only way left to say that it is not whole
	}
	return err
}

type begunWriter struct {
	io.Writer
	begun bool
}

func (w *begunWriter) Write(p []byte) (int, error) {
	w.begun = true
	return w.Writer.Write(p)
}

func (c *contentCall) write() error {
	if err := c.run("write", nil); err != nil {
		return err
	}
	if err := c.client.WriteFile(c.ctx, c.at.workspace, path.Join(c.at.path, c.path), c.Body, client.FileOptions{User: "root"}); err != nil {
		return err
	}
	return c.describe(http.StatusCreated, "written")
}
