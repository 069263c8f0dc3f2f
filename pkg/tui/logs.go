package tui

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"sbx/pkg/client"
)

const (
	maxLogLines = 2000
	maxLogLine  = 1024
	// logDelay keeps a scroll through the table from opening every log on its way.
	logDelay = 120 * time.Millisecond
)

// A tail is the end of one workspace's log, as the guest wrote it.
type tail struct {
	name string
	stop context.CancelFunc

	mu    sync.Mutex
	lines []string
}

func followLog(ctx context.Context, c *client.Client, name string, news bell) *tail {
	ctx, cancel := context.WithCancel(ctx)
	t := &tail{name: name, stop: cancel}
	go func() {
		for delay := logDelay; ; delay = reconnectDelay {
			select {
			case <-ctx.Done():
				return
			case <-time.After(delay):
			}
			// The feed tells of a daemon or a workspace that has gone.
			if log, err := c.Logs(ctx, name, true); err == nil {
				t.read(log, news)
				log.Close()
			}
		}
	}()
	return t
}

func (t *tail) read(log io.Reader, news bell) {
	t.mu.Lock()
	t.lines = nil
	t.mu.Unlock()
	for in := bufio.NewReaderSize(log, maxLogLine); ; {
		// A longer line is shown in parts.
		line, err := in.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
		t.mu.Lock()
		t.lines = append(t.lines[max(len(t.lines)-maxLogLines+1, 0):], string(line))
		t.mu.Unlock()
		news.ring()
	}
}

// last gives up to n lines, ending back lines before the end, and how many there are in all.
func (t *tail) last(n, back int) (lines []string, total int) {
	if t == nil {
		return nil, 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	end := max(len(t.lines)-back, min(n, len(t.lines)))
	return slices.Clone(t.lines[max(end-n, 0):end]), len(t.lines)
}

// logLine shortens the supervisor's own lines, whose time would fill half the screen.
func (s style) logLine(line string) string {
	line = strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")
	if head, message, found := strings.Cut(line, " msg="); found {
		stamp, level, _ := strings.Cut(strings.TrimPrefix(head, "time="), " level=")
		if at, err := time.Parse(time.RFC3339, stamp); err == nil {
			if quoted, rest, closed := strings.Cut(strings.TrimPrefix(message, `"`), `"`); closed && message[0] == '"' && !strings.Contains(quoted, `\`) {
				message = quoted + rest
			}
			if level != "INFO" {
				message = strings.ToLower(level) + ": " + message
			}
			return s.paint(faint, at.Local().Format(time.TimeOnly)) + " " + s.paint(plain, message)
		}
	}
	return s.paint(plain, line)
}
