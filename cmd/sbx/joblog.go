package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"sbx/internal/base/termstate"
	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// maxLogLine is where a line without end is cut into parts.
const maxLogLine = 64 << 10

// A logForm is how output is printed.
type logForm struct{ follow, asJSON, raw bool }

// jobLog prints a job's output, each stream to the same one here.
func (a *app) jobLog(ctx context.Context, c *client.Client, name, which string, form logForm) error {
	p, err := findJob(ctx, c, name, which)
	if err != nil {
		return err
	}
	if a.progress.clear(); p.DroppedBytes > 0 {
		a.say("sbx: note: the first %s of the output is no longer kept", units.FormatSize(p.DroppedBytes))
	}
	// Even a pipe mostly ends on a terminal, by way of tail or grep.
	var stdout, stderr io.WriteCloser = &colouredText{out: a.stdout}, &colouredText{out: a.stderr}
	if form.raw {
		stdout, stderr = exactBytes{a.stdout}, exactBytes{a.stderr}
	} else if form.asJSON {
		stdout, stderr = &jsonLines{out: a.stdout, stream: "stdout"}, &jsonLines{out: a.stdout, stream: "stderr"}
	}
	var exit api.Exit
	if form.follow {
		exit, err = followJob(ctx, c, name, p.ID, stdout, stderr)
	} else {
		err = copyJobOutput(ctx, c, name, p.ID, stdout, stderr)
	}
	if err = cmp.Or(err, stdout.Close(), stderr.Close()); err == nil && form.follow && exit.Code != 0 {
		a.say("sbx: job %d ended with code %d", p.ID, exit.Code)
	}
	return err
}

func followJob(ctx context.Context, c *client.Client, name string, id int, stdout, stderr io.Writer) (api.Exit, error) {
	process, err := c.Attach(ctx, name, id)
	if err != nil {
		return api.Exit{}, err
	}
	return process.Wait(client.Streams{Stdout: stdout, Stderr: stderr})
}

func copyJobOutput(ctx context.Context, c *client.Client, name string, id int, stdout, stderr io.Writer) error {
	read, err := c.ProcessOutput(ctx, name, id, 0)
	for _, piece := range read.Output {
		to := stdout
		if piece.Stream == "stderr" {
			to = stderr
		}
		if _, err := to.Write(piece.Data); err != nil {
			return err
		}
	}
	return err
}

type exactBytes struct{ io.Writer }

func (exactBytes) Close() error { return nil }

// colouredText keeps colours and the carriage returns of progress bars, and nothing else that steers a terminal.
type colouredText struct {
	out     io.Writer
	scanner termstate.Scanner
	// partial is the start of a character whose end is in the next write.
	partial []byte
	styled  bool
}

func (w *colouredText) Write(p []byte) (int, error) {
	whole := append(w.partial, p...)
	end := len(whole)
	for at := max(end-utf8.UTFMax+1, 0); at < end; at++ {
		if !utf8.FullRune(whole[at:]) {
			end = at
		}
	}
	w.partial = bytes.Clone(whole[end:])
	var shown []byte
	w.scanner.Scan(whole[:end], func(t termstate.Token) {
		switch {
		case t.IsStyle():
			shown, w.styled = append(shown, t.Bytes...), !slices.Contains([]string{"\x1b[m", "\x1b[0m"}, string(t.Bytes))
		case t.IsText():
			parts := strings.Split(string(t.Bytes), "\r")
			for i, part := range parts {
				parts[i] = termtext.Lines(part)
			}
			shown = append(shown, strings.Join(parts, "\r")...)
		}
	})
	_, err := w.out.Write(shown)
	return len(p), err
}

func (w *colouredText) Close() error {
	rest := termtext.Lines(string(w.partial))
	if w.styled {
		rest += "\x1b[m"
	}
	_, err := io.WriteString(w.out, rest)
	return err
}

// jsonLines writes each line of one stream as an object.
type jsonLines struct {
	out    io.Writer
	stream string
	line   []byte
}

func (w *jsonLines) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		if w.line = append(w.line, part...); part[len(part)-1] == '\n' || len(w.line) >= maxLogLine {
			if err := w.Close(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// Close writes the line so far.
func (w *jsonLines) Close() error {
	if len(w.line) == 0 {
		return nil
	}
	line := strings.TrimRight(string(w.line), "\r\n")
	w.line = w.line[:0]
	return json.NewEncoder(w.out).Encode(map[string]string{"line": line, "stream": w.stream})
}
