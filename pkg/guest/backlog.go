package guest

import (
	"bytes"
	"io"
	"slices"
	"sort"
	"sync"
)

const (
	maxBacklog = 1 << 20
	// pieceSize is how long a piece grows. maxPieces bounds output that changes streams at every byte.
	pieceSize = 32 << 10
	maxPieces = 16 << 10
)

// A backlog keeps the latest output of a command. Only a follower ever holds the command up.
type backlog struct {
	mu     sync.Mutex
	pieces []piece
	// start and size place the pieces in all that was ever written.
	start, size int64
	ended       bool
	grown       chan struct{} // closed and replaced at each change

	followers []*follower
	// sent is the furthest that any follower has got.
	sent  int64
	moved sync.Cond // a follower has got further, or has left
}

// A follower's place is guarded by the backlog's lock. Nothing after it is dropped.
type follower struct{ offset int64 }

type piece struct {
	offset int64
	stderr bool
	data   []byte
}

func newBacklog() *backlog {
	b := &backlog{grown: make(chan struct{})}
	b.moved.L = &b.mu
	return b
}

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
	})
	w.trim()
	return len(p), nil
}

// trim drops the oldest output, and waits for any follower that has yet to take it.
func (b *backlog) trim() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.pieces) > maxPieces || len(b.pieces) > 1 && b.size-b.pieces[1].offset >= maxBacklog {
		if slices.ContainsFunc(b.followers, func(f *follower) bool { return f.offset < b.pieces[1].offset }) {
			b.moved.Wait()
			continue
		}
		b.pieces[0], b.pieces = piece{}, b.pieces[1:]
		b.start = b.pieces[0].offset
	}
}

// join adds a follower, which begins with what none has been sent.
func (b *backlog) join() *follower {
	b.mu.Lock()
	defer b.mu.Unlock()
	f := &follower{max(b.sent, b.start)}
	b.followers = append(b.followers, f)
	return f
}

func (b *backlog) advance(f *follower, offset int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f.offset, b.sent = offset, max(b.sent, offset)
	b.moved.Broadcast()
}

func (b *backlog) leave(f *follower) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.followers = slices.DeleteFunc(b.followers, func(other *follower) bool { return other == f })
	b.moved.Broadcast()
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

// replay gives send each piece from offset on, and reports whether it got to the end of the output.
func (b *backlog) replay(offset int64, send func(piece) error, gone <-chan struct{}) bool {
	for {
		next, ended, grown := b.from(offset)
		if len(next.data) > 0 {
			if send(next) != nil {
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
