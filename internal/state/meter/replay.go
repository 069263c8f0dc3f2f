package meter

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/sys/lock"
)

// A cursor is how far the book has read a log.
type cursor struct {
	Offset int64 `json:"offset,omitempty"`
	// Guest has run since At.
	Guest Guest   `json:"guest,omitzero"`
	At    instant `json:"at,omitempty"`
	// Done marks a log that is all in the book, and only has to be deleted.
	Done bool `json:"done,omitempty"`

	// stamp is that of a log which is still being written.
	stamp *stamp
}

// A logFile is a log as it was found.
type logFile struct {
	name, path string
	live       bool
}

// findLogs tests each lock before the log is read, so one that is not live is whole.
func findLogs(home layout.Home, now time.Time) (logs []logFile, _ error) {
	entries, err := os.ReadDir(home.Meter().Logs())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, e := range entries {
		info, err := e.Info()
		// A new one is not locked yet.
		if err != nil || !info.Mode().IsRegular() || info.Size() == 0 && now.Sub(info.ModTime()) < time.Minute {
			continue
		}
		log := logFile{name: e.Name(), path: filepath.Join(home.Meter().Logs(), e.Name())}
		if log.live, err = lock.Held(log.path); err != nil {
			return nil, err
		}
		logs = append(logs, log)
	}
	return logs, nil
}

// replay takes in what the logs have beyond the cursors.
func (b *Book) replay(logs []logFile) error {
	cursors := map[string]*cursor{}
	var holdings []line
	for _, log := range logs {
		c := cmp.Or(b.cursors[log.name], &cursor{Offset: stampSize})
		if cursors[log.name] = c; c.Done {
			continue
		}
		text, err := readLog(log.path)
		if err != nil {
			return err
		}
		holdings = append(holdings, b.replayLog(c, text, log.live)...)
	}
	b.cursors = cursors
	slices.SortStableFunc(holdings, func(x, y line) int { return cmp.Compare(x.At, y.At) })
	for _, entry := range holdings {
		b.hold(entry.At, *entry.Holding)
	}
	return nil
}

// readLog may be the operator's look into a tenant's directory, so it follows no link and waits for no pipe.
func readLog(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, 64*maxLog))
}

// replayLog books a log's readings, and gives its holdings, which must be put in order with those of others.
func (b *Book) replayLog(c *cursor, text []byte, live bool) (holdings []line) {
	for row := range bytes.Lines(text[min(c.Offset, int64(len(text))):]) {
		var entry line
		whole := bytes.HasSuffix(row, []byte("\n")) && json.Unmarshal(row, &entry) == nil
		if !whole && live {
			break // It is being written.
		}
		switch c.Offset += int64(len(row)); {
		case !whole: // A power cut has torn it.
		case entry.Holding != nil:
			holdings = append(holdings, entry)
		default:
			b.advance(c, entry.At, entry.Sent)
			if entry.Guest != nil {
				c.Guest = *entry.Guest
			}
		}
	}
	last, ok := decodeStamp(text[:min(stampSize, len(text))])
	if !ok || last.length < c.Offset {
		last = stamp{at: c.At}
	}
	if live {
		c.stamp = &last
	} else {
		b.advance(c, last.at, last.sent)
		*c = cursor{Done: true}
	}
	return holdings
}

func (b *Book) advance(c *cursor, to instant, sent int64) {
	seconds := time.Duration(max(to-c.At, 0)).Seconds()
	used := amounts{cpu: float64(c.Guest.CPUs) * seconds, memory: gib(c.Guest.MemoryBytes) * seconds, egress: float64(sent)}
	if used != (amounts{}) {
		b.recent = append(b.recent, span{stretch{min(cmp.Or(c.At, to), to), to}, c.Guest.Subject, used})
	}
	c.At = to
}
