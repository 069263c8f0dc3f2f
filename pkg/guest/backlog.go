package guest

import (
	"bytes"
	"io"
	"sort"
	"sync"
)

const (
	maxBacklog = 1 << 20
	// pieceSize is how long a piece grows. maxPieces bounds output that changes streams at every byte.
	pieceSize = 32 << 10
	maxPieces = 16 << 10
)

// A backlog keeps the latest output of a command. A reader never holds the command up.
type backlog struct {
	mu     sync.Mutex
	pieces []piece
	// start and size place the pieces in all that was ever written.
	start, size int64
	ended       bool
	grown       chan struct{} // closed and replaced at each change
}

type piece struct {
	offset int64
	stderr bool
	data   []byte
}

func newBacklog() *backlog { return &backlog{grown: make(chan struct{})} }

type backlogWriter struct {
	*backlog
	stderr bool
}

func (b *backlog) writer(stderr bool) io.Writer { return backlogWriter{b, stderr} }

func (w backlogWriter) Write(p []byte) (int, error) {
	w.change(func() {
		if last := len(w.pieces) - 1; last >= 0 && w.pieces[last].stderr == w.stderr && len(w.pieces[last].data) < pieceSize {
			w.pieces[last].data = append(w.pieces[last].data, p...)
		} else {
			w.pieces = append(w.pieces, piece{w.size, w.stderr, bytes.Clone(p)})
		}
		w.size += int64(len(p))
		for len(w.pieces) > maxPieces || len(w.pieces) > 1 && w.size-w.pieces[1].offset >= maxBacklog {
			w.pieces[0], w.pieces = piece{}, w.pieces[1:]
			w.start = w.pieces[0].offset
		}
	})
	return len(p), nil
}

func (b *backlog) end() { b.change(func() { b.ended = true }) }

func (b *backlog) change(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
	close(b.grown)
	b.grown = make(chan struct{})
}

func (b *backlog) droppedBytes() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.start
}

// from gives the first that is kept at or after offset. It is empty if there is none yet.
func (b *backlog) from(offset int64) (next piece, ended bool, grown <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	at := sort.Search(len(b.pieces), func(i int) bool { return b.pieces[i].offset+int64(len(b.pieces[i].data)) > offset })
	if at < len(b.pieces) {
		next = b.pieces[at].from(offset)
	}
	return next, b.ended, b.grown
}

// since gives all that is kept at or after offset, and how much was ever written.
func (b *backlog) since(offset int64) (pieces []piece, size int64, ended bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.pieces {
		if p = p.from(offset); len(p.data) > 0 {
			pieces = append(pieces, p)
		}
	}
	return pieces, b.size, b.ended
}

func (p piece) from(offset int64) piece {
	skip := min(max(offset-p.offset, 0), int64(len(p.data)))
	return piece{p.offset + skip, p.stderr, p.data[skip:]}
}

// replay reports whether it got to the end of the output.
func (b *backlog) replay(stdout, stderr io.Writer, gone <-chan struct{}) bool {
	for offset := int64(0); ; {
		next, ended, grown := b.from(offset)
		if len(next.data) > 0 {
			to := stdout
			if next.stderr {
				to = stderr
			}
			if _, err := to.Write(next.data); err != nil {
				return false
			}
			offset = next.offset + int64(len(next.data))
			continue
		}
		if ended {
			return true
		}
		select {
		case <-grown:
		case <-gone:
			return false
		}
	}
}
