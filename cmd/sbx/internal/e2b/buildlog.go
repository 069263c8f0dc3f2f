package e2b

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

// maxLog bounds what a build's commands add to its log. Its steps and its error are always there.
const maxLog = 4 * units.MiB

type logEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
}

// A buildLog only grows, as the SDKs read it by offset.
type buildLog struct {
	mu      sync.Mutex
	entries []logEntry
	step    string
	output  int64
}

func (l *buildLog) add(level, message string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = append(l.entries, logEntry{time.Now().UTC(), level, termtext.Line(message)})
}

// report is called by one goroutine.
func (l *buildLog) report(p api.Progress, file *dockerfile) {
	const entryCost = 64
	if step := file.retell(p.Step); p.Step != "" && step != l.step {
		l.step = step
		l.add("info", step)
	}
	if p.Notice != "" {
		l.add("warn", p.Notice)
	}
	for line := range strings.Lines(p.Output) {
		before := l.output
		if l.output += int64(len(line) + entryCost); l.output <= maxLog {
			l.add("info", strings.TrimRight(line, "\r\n"))
		} else if before <= maxLog {
			l.add("warn", "The rest of the output is left out")
		}
	}
}

func (l *buildLog) all() []logEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.entries)
}

func (s *Server) logPath(build string) string { return filepath.Join(s.Dir.Logs(), build+".json") }

func (l *buildLog) save(path string) error { return durable.WriteRecord(path, format, l.all()) }

func readLog(path string) (entries []logEntry) {
	_ = durable.ReadRecord(path, format, &entries) // a build that has not run has none
	return entries
}
