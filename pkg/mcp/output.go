package mcp

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	// These keep a result within what a model can take in.
	keptHead = 8 << 10
	keptTail = 24 << 10

	// A longer output goes to a file in the workspace, with up to filedEnd bytes of each of its ends.
	outputDir = "/tmp/sbx-output"
	filedEnd  = 8 << 20
	maxFiled  = 20
)

// An output collects what a command prints.
type output struct {
	io.Writer
	shown, filed termtext.Clip
}

func newOutput(ctx context.Context) *output {
	o := &output{shown: termtext.Clip{Head: keptHead, Tail: keptTail}, filed: termtext.Clip{Head: filedEnd, Tail: filedEnd}}
	o.Writer = io.MultiWriter(&o.shown, &o.filed, newsOf(ctx))
	return o
}

func joined(b *termtext.Clip) []byte {
	var gap []byte
	if b.Omitted() > 0 {
		gap = fmt.Appendf(nil, "\n[... %d bytes were cut here ...]\n", b.Omitted())
	}
	return slices.Concat(b.Start(), gap, b.End())
}

// An excerpt is as much of an output as goes into a result.
type excerpt struct {
	text string
	// rest says what became of the middle, if that was cut. file has it, unless it could not be written.
	rest, file string
}

func (e excerpt) cut() bool { return e.rest != "" }

func (p *page) excerpt(e excerpt) {
	if p.block(plain(e.text)); e.cut() {
		p.note("%s", e.rest)
	}
}

var styles = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`) })

// plain leaves out the colours and the cursor's moves, which are only noise to a model.
func plain(text string) string { return styles().ReplaceAllString(text, "") }

// keep gives the excerpt of an output, and files a long one. The command has run, so a failure of that is no error.
func (s *server) keep(ctx context.Context, workspace string, o *output) excerpt {
	e := excerpt{text: strings.ToValidUTF8(string(joined(&o.shown)), "\uFFFD")}
	if o.shown.Omitted() == 0 {
		return e
	}
	// The names sort by age.
	file := fmt.Sprintf("%s/%s-%.4s.txt", outputDir, strconv.FormatInt(time.Now().UnixMilli(), 36), strings.ToLower(rand.Text()))
	if err := s.client.WriteFile(ctx, workspace, file, bytes.NewReader(joined(&o.filed)), client.FileOptions{Mode: 0o600}); err != nil {
		e.rest = "what was cut could not be kept: " + reword(err).Message
		return e
	}
	const thin = `keep=$1; set -- "$0"/*.txt; while [ $# -gt "$keep" ]; do rm -f "$1"; shift; done`
	_, _ = s.client.Run(ctx, workspace, api.ExecRequest{Argv: []string{"sh", "-c", thin, outputDir, strconv.Itoa(maxFiled)}, TimeoutMS: 10_000}, client.Streams{})
	what := "the whole output is"
	if o.filed.Omitted() > 0 {
		what = "the first and the last " + units.FormatSize(filedEnd) + " are"
	}
	e.file = file
	e.rest = fmt.Sprintf("%s in %s, for read_file and search; the cut begins at line %d", what, file, bytes.Count(o.shown.Start(), []byte("\n"))+1)
	return e
}
