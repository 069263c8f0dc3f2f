package meter

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"sync"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/sys/lock"
)

const (
	// maxLog is the size at which a log is ended and another begun.
	maxLog = 256 << 10
	// markEvery is how closely a log says when bytes were sent.
	markEvery = time.Minute
)

// A line of a log has either a holding, or a reading of the guest.
type line struct {
	At instant `json:"at"`
	// Sent is the bytes since the reading before.
	Sent int64 `json:"sent,omitempty"`
	// Guest is what runs from now on, if that changes. The time before it counts as it did.
	Guest *Guest `json:"guest,omitempty"`

	Holding *Holding `json:"holding,omitempty"`
}

// A stamp is the reading that would follow the log's last line. It is written over the
// start of the file again and again, so a guest that only runs makes its log no longer.
type stamp struct {
	length, sent int64
	at           instant
}

const stampSize = 3*17 + 9

func (s stamp) encode() []byte {
	text := fmt.Appendf(nil, "%016x %016x %016x ", s.length, s.sent, s.at)
	return fmt.Appendf(text, "%08x\n", crc32.ChecksumIEEE(text))
}

func decodeStamp(text []byte) (s stamp, ok bool) {
	_, err := fmt.Sscanf(string(text), "%x %x %x ", &s.length, &s.sent, &s.at)
	return s, err == nil && string(s.encode()) == string(text)
}

// A Log is one process's report. Its file is locked for as long as that writes to it.
// What cannot be written, as on a full disk, is kept and tried again with the next report.
type Log struct {
	home layout.Home

	mu      sync.Mutex
	file    *os.File
	length  int64
	pending []byte
	closed  bool

	guest Guest
	// read is the time of the last reading, and sent the bytes since.
	read time.Time
	sent int64
}

// NewLog touches no file until there is something to report.
func NewLog(home layout.Home) *Log { return &Log{home: home} }

// Hold reports what a holder has from now on.
func (l *Log) Hold(now time.Time, h Holding) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(line{At: instantOf(now), Holding: &h})
	return l.flush(now, 0)
}

// run reports what runs from now on, which is the zero Guest for nothing.
func (l *Log) run(now time.Time, g Guest) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mark(now, &g)
	l.guest = g
	return l.flush(now, 0)
}

// beat reports that the guest still runs and has sent so many more bytes.
// If nothing follows, it is taken to have ended after ahead.
func (l *Log) beat(now time.Time, sent int64, ahead time.Duration) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Bytes are spread over the time between two readings, so one comes before them and one after.
	if since := now.Sub(l.read); l.sent > 0 && since > markEvery || l.sent == 0 && sent > 0 && since > time.Second {
		l.mark(now, nil)
	}
	l.sent += sent
	return l.flush(now, ahead)
}

func (l *Log) mark(now time.Time, g *Guest) {
	l.add(line{At: instantOf(now), Sent: l.sent, Guest: g})
	l.read, l.sent = now, 0
}

func (l *Log) add(entry line) {
	// A disk that stays full must not fill the memory too. The daemon's next survey makes up for a holding.
	if entry.Holding == nil || len(l.pending) < maxLog {
		text, _ := json.Marshal(entry) // strings and integers cannot fail
		l.pending = append(append(l.pending, text...), '\n')
	}
}

func (l *Log) flush(now time.Time, ahead time.Duration) error {
	if l.closed {
		return nil
	}
	if err := l.write(now, ahead); err != nil || l.length < maxLog {
		return err
	}
	running := l.guest
	l.mark(now, &Guest{})
	err := l.write(now, 0)
	if err == nil {
		err, l.file = l.file.Close(), nil
	}
	l.mark(now, &running)
	// There may be no daemon to fold the logs.
	return errors.Join(err, l.write(now, ahead), Fold(l.home, now, 1))
}

func (l *Log) write(now time.Time, ahead time.Duration) (err error) {
	if l.file == nil {
		// Not MkdirAll, which would bring back a state directory that has been deleted.
		_ = os.Mkdir(string(l.home.Meter()), 0o700) // the lock says what is wrong
		_ = os.Mkdir(l.home.Meter().Logs(), 0o700)
		if l.file, err = lock.Try(filepath.Join(l.home.Meter().Logs(), rand.Text())); err != nil {
			return err
		}
		l.length = stampSize
	}
	if len(l.pending) > 0 {
		if _, err = l.file.WriteAt(l.pending, l.length); err != nil {
			return err
		}
		l.length, l.pending = l.length+int64(len(l.pending)), nil
	}
	_, err = l.file.WriteAt(stamp{l.length, l.sent, instantOf(now.Add(ahead))}.encode(), 0)
	return err
}

// Sync puts what has been reported on stable storage. Reports do not wait for it.
func (l *Log) Sync() error {
	l.mu.Lock()
	file := l.file
	l.mu.Unlock()
	if file == nil {
		return nil
	}
	if err := file.Sync(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

// SyncLogs is Sync for every log that has been written since a time. It is for those whose writers ended too soon to do it.
func SyncLogs(home layout.Home, since time.Time) {
	// What fails here has been folded meanwhile, or is on a disk whose writes fail too.
	flush := func(path string) {
		if f, err := os.Open(path); err == nil {
			_ = f.Sync()
			f.Close()
		}
	}
	entries, _ := os.ReadDir(home.Meter().Logs())
	for _, e := range entries {
		if info, err := e.Info(); err == nil && info.ModTime().After(since) {
			flush(filepath.Join(home.Meter().Logs(), e.Name()))
		}
	}
	flush(home.Meter().Logs())
}

// Close ends the log, as the end of its process would.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed = true; l.file != nil {
		l.file.Close()
	}
}
