package meter

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/lock"
)

const format = 1

// A Book is the account of one state directory.
type Book struct {
	cursors map[string]*cursor
	holders map[string]*holder
	files   map[string]*file
	// recent has the latest use as it was reported. The rest is summed up in periods.
	recent  []span
	periods []*period
}

type record struct {
	Cursors map[string]*cursor `json:"logs,omitempty"`
	Holders []*holder          `json:"holders,omitempty"`
	Recent  []span             `json:"recent,omitempty"`
	Periods []*period          `json:"periods,omitempty"`
}

func load(home layout.Home) (*Book, error) {
	var r record
	if err := durable.ReadRecord(home.Meter().Book(), format, &r); errors.Is(err, durable.ErrNewer) {
		return nil, err
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, problem.New(problem.Unavailable, "the account cannot be read: %w", err).Next("mend that file, or move it away to begin a new account")
	}
	return r.book(), nil
}

func (r record) book() *Book {
	isNil := func(p *period) bool { return p == nil }
	b := &Book{cursors: r.Cursors, holders: map[string]*holder{}, files: map[string]*file{}, recent: r.Recent, periods: slices.DeleteFunc(r.Periods, isNil)}
	for _, h := range r.Holders {
		if h != nil {
			b.holders[h.Holder] = h
			b.join(h, 0)
		}
	}
	return b
}

// Read gives the account as it is now. It takes no lock and writes nothing, so it may be given another user's directory.
func Read(home layout.Home, now time.Time) (b *Book, err error) {
	for range 10 {
		before, missing := os.Lstat(home.Meter().Book())
		if missing == nil && !before.Mode().IsRegular() {
			return nil, problem.New(problem.Unavailable, "%s is not a file", home.Meter().Book()).Next("move it away to begin a new account")
		}
		if b, err = load(home); err != nil {
			return nil, err
		}
		var logs []logFile
		if logs, err = findLogs(home, now); err == nil {
			err = b.replay(logs)
		}
		// A fold meanwhile has deleted logs that this book does not have.
		after, _ := os.Lstat(home.Meter().Book())
		same := before == nil && after == nil || os.SameFile(before, after) && before.ModTime().Equal(after.ModTime())
		if same && !errors.Is(err, fs.ErrNotExist) {
			return b, err
		}
	}
	return nil, problem.New(problem.Unavailable, "the account changes faster than it can be read").Next("try again")
}

// Fold moves the logs into the book, if at least so many of them have ended and nobody else is at it.
func Fold(home layout.Home, now time.Time, atLeast int) error {
	countEnded := func(logs []logFile) int {
		return len(slices.DeleteFunc(slices.Clone(logs), func(log logFile) bool { return log.live }))
	}
	logs, err := findLogs(home, now)
	if err != nil || len(logs) == 0 || countEnded(logs) < atLeast {
		return err
	}
	held, err := lock.Try(home.Meter().Lock())
	if errors.Is(err, lock.ErrHeld) {
		return nil
	} else if err != nil {
		return err
	}
	defer held.Close()
	b, err := load(home)
	if err != nil {
		return err
	}
	// The first look was without the lock.
	if logs, err = findLogs(home, now); err != nil {
		return err
	}
	if err := b.replay(logs); err != nil {
		return err
	}
	b.compact(now)
	if err := b.save(home); err != nil {
		return err
	}
	if err := fault.At("meter-folded"); err != nil {
		return err
	}
	for _, log := range logs {
		if !log.live {
			err = errors.Join(err, os.Remove(log.path))
		}
	}
	return err
}

func (b *Book) save(home layout.Home) error {
	// The book is about to forget the logs that the last fold deleted, so a power cut must not bring them back.
	if err := durable.Sync(home.Meter().Logs()); err != nil {
		return err
	}
	return durable.WriteRecord(home.Meter().Book(), format, record{b.cursors, slices.Collect(maps.Values(b.holders)), b.recent, b.periods})
}
