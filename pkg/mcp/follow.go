package mcp

import (
	"bytes"
	"context"
	"io"
	"time"
	"unicode/utf8"

	"sbx/pkg/client"
)

const (
	// readEvery is well within what a guest keeps of a job's output, in bytes.
	readEvery = 256 << 10
	// rejoinAfter is the wait after a connection to a job has ended, as it does at a pause.
	rejoinAfter = time.Second
)

// follow collects a job's output until it ends, until that has the text, or for as long as wait.
func (s *server) follow(ctx context.Context, workspace string, id int, offset int64, wait time.Duration, until string) (polled, error) {
	out, collected, sought := polled{NextOffset: offset, until: until}, newOutput(ctx), lookout{text: until}
	waiting, stop := context.WithTimeout(ctx, wait)
	defer stop()
	for changed := (<-chan struct{})(nil); ; {
		last := waiting.Err() != nil
		read, err := s.client.ProcessOutput(ctx, workspace, id, out.NextOffset)
		if err != nil {
			return polled{}, err
		}
		var data []byte
		for _, piece := range read.Output {
			data = append(data, piece.Data...)
		}
		if read.Exit == nil {
			data = wholeCharacters(data)
		}
		out.jobState, out.LostBytes, out.NextOffset = stateOf(id, read.Exit), out.LostBytes+read.Offset-out.NextOffset, read.Offset+int64(len(data))
		_, _ = collected.Write(data)
		if out.Found = sought.sees(data); out.Found || !out.Running || last {
			break
		}
		if changed == nil {
			changed = s.watch(waiting, workspace, id, until)
		}
		select {
		case <-changed:
		case <-waiting.Done():
		}
	}
	out.output = s.keep(ctx, workspace, collected)
	out.Output, out.Truncated, out.OutputFile = out.output.text, out.output.cut(), out.output.file
	return out, nil
}

// watch says when a job is worth reading again, until ctx ends. What a client gets
// by attaching comes at once but has no offsets, so it serves only as the sign.
func (s *server) watch(ctx context.Context, workspace string, id int, until string) <-chan struct{} {
	w := &watcher{sought: lookout{text: until}, changed: make(chan struct{}, 1)}
	go func() {
		for to := io.MultiWriter(w, newsOf(ctx)); ctx.Err() == nil; {
			if p, err := s.client.Attach(ctx, workspace, id); err == nil {
				_, _ = p.Wait(client.Streams{Stdout: to, Stderr: to}) // the read that follows tells what happened
			}
			w.signal()
			select {
			case <-ctx.Done():
			case <-time.After(rejoinAfter):
			}
		}
	}()
	return w.changed
}

type watcher struct {
	sought  lookout
	unread  int
	changed chan struct{}
}

func (w *watcher) Write(p []byte) (int, error) {
	if w.unread += len(p); w.sought.sees(p) || w.unread >= readEvery {
		w.signal()
	}
	return len(p), nil
}

func (w *watcher) signal() {
	w.unread = 0
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// A lookout finds a text that may come in pieces, with colours in it. It never sees an empty one.
type lookout struct {
	text   string
	recent []byte
}

func (l *lookout) sees(more []byte) bool {
	if l.text == "" {
		return false
	}
	const roomForColours = 256
	l.recent = append(l.recent[max(len(l.recent)-len(l.text)-roomForColours, 0):], more...)
	bare := styles().ReplaceAll(l.recent, nil)
	at := bytes.LastIndex(bare, []byte(l.text))
	if at >= 0 {
		l.recent = bare[at+1:]
	}
	return at >= 0
}

// wholeCharacters leaves off a last character whose other bytes are yet to come.
func wholeCharacters(data []byte) []byte {
	for at := len(data) - 1; at >= max(len(data)-utf8.UTFMax+1, 0); at-- {
		if !utf8.FullRune(data[at:]) {
			return data[:at]
		}
	}
	return data
}
