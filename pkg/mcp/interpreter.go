package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
	"sbx/pkg/api"
)

const (
	interpreterTemplate = "code-interpreter-v1"
	interpreterPort     = 49999

	// maxEvent bounds a line of the interpreter's answer, which has all the forms of one result.
	maxEvent    = 64 << 20
	maxHeader   = 64 << 10
	maxPictures = 8
)

func (s *server) addInterpreter(protocol *sdk.Server) {
	add(s, protocol, "run_code", destroys, "Run code in a Jupyter kernel, in a workspace of the template "+interpreterTemplate+", which has numpy, pandas and matplotlib. "+
		"It starts in the working directory, and variables last between calls. It gives what was printed, the value of the last expression, and charts as images. An exception is a result.", s.runCode)
}

type exception struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

type execution struct {
	printed
	Result     string     `json:"result" jsonschema:"the text of the last expression's value, and of whatever was displayed"`
	ResultFile string     `json:"result_file,omitempty"`
	Images     int        `json:"images" jsonschema:"how many are attached"`
	Error      *exception `json:"error,omitempty"`

	pictures
	result  excerpt
	unshown int
}

func (e execution) text() string {
	var out page
	if out.printed(e.printed); e.Result != "" {
		out.note("result")
		out.excerpt(e.result)
	}
	if e.Error != nil {
		out.note("error")
		out.block(plain(e.Error.Traceback))
		if !strings.Contains(e.Error.Traceback, e.Error.Name) {
			out.line("%s: %s", e.Error.Name, e.Error.Value)
		}
	}
	if e.unshown > 0 {
		out.note("%d of the images are left out, since a call shows %d, of up to %s each; save them to files for read_file", e.unshown, maxPictures, units.FormatSize(maxImage))
	}
	if e.TimedOut {
		out.note("it was interrupted at the time-out: raise timeout_seconds, or run a script with start_job")
	}
	return cmp.Or(out.String(), "[no text]")
}

func (s *server) runCode(ctx context.Context, in struct {
	target
	Code     string            `json:"code"`
	Language string            `json:"language,omitempty" jsonschema:"python, which is the default, javascript, typescript or bash, and in the template code-interpreter-full also r or java; each has variables of its own"`
	Env      map[string]string `json:"env,omitempty" jsonschema:"for this call alone"`
	deadline
}) (out execution, _ error) {
	w, err := s.usable(ctx, in.Workspace)
	limit, badLimit := in.limit()
	if err := cmp.Or(err, badLimit); err != nil {
		return out, err
	}
	conn, err := s.client.Dial(ctx, w.Name, interpreterPort)
	if err != nil {
		if failure, ok := errors.AsType[*api.Error](err); ok && strings.Contains(failure.Message, strconv.Itoa(interpreterPort)) {
			err = noInterpreter(w)
		}
		return out, err
	}
	// The interpreter interrupts the code of a client that has gone.
	defer conn.Close()
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	context.AfterFunc(limited, func() { conn.Close() })

	c := cell{stdout: newOutput(ctx), stderr: newOutput(ctx), results: newOutput(ctx), execution: &out}
	events, err := execute(conn, w, map[string]any{"code": in.Code, "language": cmp.Or(in.Language, "python"), "env_vars": in.Env, "cwd": describe(w).Workdir})
	if err == nil {
		err = c.read(events)
	}
	switch {
	case ctx.Err() != nil:
		return out, context.Cause(ctx)
	case err != nil && limited.Err() == nil:
		return out, err
	}
	out.printed, out.result = s.keepBoth(ctx, w.Name, c.stdout, c.stderr, err != nil), s.keep(ctx, w.Name, c.results)
	out.Result, out.ResultFile, out.Images, out.Truncated = out.result.text, out.result.file, len(out.images), out.Truncated || out.result.cut()
	return out, nil
}

func noInterpreter(w api.Workspace) error {
	if w.Template == interpreterTemplate || w.Template == "code-interpreter-full" {
		return problem.New(problem.Unavailable, "the interpreter of %s is not running", w.Name).Next("try again, as it may be starting; or, %s", rebootAdvice)
	}
	return problem.New(problem.Conflict, "%s has no code interpreter", w.Name).Next("call create with the template %s, or run a script with exec", interpreterTemplate)
}

// execute gives the lines of the interpreter's answer, which last as long as conn.
func execute(conn io.ReadWriter, w api.Workspace, request any) (io.Reader, error) {
	body, _ := json.Marshal(request) // plain values
	req, err := http.NewRequest(http.MethodPost, fmt.Sprintf("http://localhost:%d/execute", interpreterPort), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if err := req.Write(conn); err != nil {
		return nil, noInterpreter(w)
	}
	// It is the guest that answers, so not even the header may be of any size.
	bounded := &io.LimitedReader{R: conn, N: maxHeader}
	reply, err := http.ReadResponse(bufio.NewReader(bounded), req) //nolint:bodyclose // closing it would wait for the code; the caller closes conn
	switch {
	case err != nil || reply.StatusCode == http.StatusNotFound:
		return nil, noInterpreter(w)
	case reply.StatusCode != http.StatusOK:
		said, _ := io.ReadAll(io.LimitReader(reply.Body, 1<<10))
		return nil, problem.New(problem.Invalid, "the interpreter refused it: %s", cmp.Or(string(bytes.TrimSpace(said)), reply.Status)).Next("check language and env")
	}
	bounded.N = 1<<63 - 1
	return reply.Body, nil
}

// A cell gathers an execution from its events.
type cell struct {
	*execution
	stdout, stderr, results *output
}

type event struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Markdown string `json:"markdown"`
	LaTeX    string `json:"latex"`
	HTML     string `json:"html"`
	SVG      string `json:"svg"`
	PNG      string `json:"png"`
	JPEG     string `json:"jpeg"`
	exception
}

func (c cell) read(events io.Reader) error {
	lines := bufio.NewScanner(events)
	lines.Buffer(nil, maxEvent)
	for lines.Scan() {
		var e event
		_ = json.Unmarshal(lines.Bytes(), &e) // what is not understood is passed over, as a later kind of event would be
		switch e.Type {
		case "stdout":
			_, _ = io.WriteString(c.stdout, e.Text)
		case "stderr":
			_, _ = io.WriteString(c.stderr, e.Text)
		case "result":
			c.show(e)
		case "error":
			c.Error = &exception{ends(e.Name), ends(e.Value), ends(e.Traceback)}
		case "end_of_execution":
			return nil
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return problem.New(problem.Invalid, "a result of the code is larger than %s", units.FormatSize(maxEvent)).Next("show a part of it, or write it to a file")
	}
	return problem.New(problem.Unavailable, "the answer of the interpreter broke off").
		Next("the code may have run in part; look at its variables with run_code before you repeat it")
}

func (c cell) show(e event) {
	if encoded := cmp.Or(e.PNG, e.JPEG); encoded != "" {
		data, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil || len(c.images) == maxPictures {
			c.unshown++
		} else if _, err := c.attach(data); err != nil {
			c.unshown++
		}
	}
	// The text of an object that is only for display says no more than its class.
	if strings.HasPrefix(e.Text, "<IPython.core.display.") && e.Markdown+e.LaTeX+e.HTML+e.SVG != "" {
		e.Text = ""
	}
	if text := cmp.Or(e.Text, e.Markdown, e.LaTeX, e.HTML, e.SVG); text != "" {
		_, _ = io.WriteString(c.results, strings.TrimSuffix(text, "\n")+"\n")
	}
}

// ends cuts the middle out of a long part of an exception.
func ends(text string) string {
	kept := &termtext.Clip{Head: 2 << 10, Tail: 6 << 10}
	_, _ = io.WriteString(kept, text)
	return strings.ToValidUTF8(string(joined(kept)), "\uFFFD")
}
