package intercept

import (
	"bytes"
	"net/http"
	"sync"
	"time"
)

const (
	// minMasked is the length below which a value would turn up by chance, and
	// masking it would spoil downloads.
	minMasked = 8

	// holdTime is how long the end of an unfinished line waits for its rest.
	holdTime = 100 * time.Millisecond
)

// A mask is the texts that are overwritten with asterisks in what a server
// sends, for servers that quote a request back. Lengths stay as they are.
type mask [][]byte

func (m mask) with(text string) mask {
	if len(text) < minMasked {
		return m
	}
	return append(m, []byte(text))
}

// cover overwrites in shown each text that raw has. Since raw stays as it is,
// a text that the guest has made overlap another cannot hide that from the search.
func (m mask) cover(shown, raw []byte) {
	for _, text := range m {
		for from, covered := 0, 0; ; from++ {
			at := bytes.Index(raw[from:], text)
			if at < 0 {
				break
			}
			from += at
			for covered = max(covered, from); covered < from+len(text); covered++ {
				shown[covered] = '*'
			}
		}
	}
}

// reach is how many bytes of a text can come before its last.
func (m mask) reach() (most int) {
	for _, text := range m {
		most = max(most, len(text)-1)
	}
	return most
}

func (m mask) header(header http.Header) {
	for _, texts := range header {
		for i, text := range texts {
			shown := []byte(text)
			m.cover(shown, []byte(text))
			texts[i] = string(shown)
		}
	}
}

// A maskedWriter masks an answer, and the headers of interim ones.
//
// It holds back the end of an unfinished line, whatever that is. If it held only
// what begins a secret, a server that echoes would confirm guesses byte by byte.
type maskedWriter struct {
	http.ResponseWriter
	mask mask

	mu         sync.Mutex
	raw, shown []byte // the end of the answer so far
	sent       int    // how much of shown has gone
	timer      *time.Timer
}

func (w *maskedWriter) WriteHeader(status int) {
	w.mask.header(w.Header())
	w.ResponseWriter.WriteHeader(status)
}

func (w *maskedWriter) Write(p []byte) (int, error) {
	w.stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.raw, w.shown = append(w.raw, p...), append(w.shown, p...)
	w.mask.cover(w.shown, w.raw)
	settled := max(len(w.raw)-w.mask.reach(), bytes.LastIndexByte(w.raw, '\n')+1)
	if err := w.sendUpTo(settled); err != nil {
		return 0, err
	}
	w.raw, w.shown, w.sent = append(w.raw[:0], w.raw[settled:]...), append(w.shown[:0], w.shown[settled:]...), w.sent-settled
	if w.sent < len(w.shown) {
		var timer *time.Timer
		timer = time.AfterFunc(holdTime, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			if w.timer == timer && w.sendUpTo(len(w.shown)) == nil {
				_ = http.NewResponseController(w.ResponseWriter).Flush() // the next write reports it
			}
		})
		w.timer = timer
	}
	return len(p), nil
}

func (w *maskedWriter) sendUpTo(end int) (err error) {
	if end > w.sent {
		_, err = w.ResponseWriter.Write(w.shown[w.sent:end])
		w.sent = end
	}
	return err
}

func (w *maskedWriter) FlushError() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// release is for the end of a whole answer.
func (w *maskedWriter) release() {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.sendUpTo(len(w.shown)) // fails only if the guest has gone
}

// stop keeps what is held from being sent by itself.
func (w *maskedWriter) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (w *maskedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
