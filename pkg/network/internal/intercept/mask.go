package intercept

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
)

// minMasked is the length below which a value would turn up by chance, and
// masking it would spoil downloads.
const minMasked = 8

// A mask is the texts that are overwritten with asterisks in what a server
// sends, for servers that quote a request back. Lengths stay as they are.
type mask [][]byte

func (m mask) with(text string) mask {
	if len(text) < minMasked {
		return m
	}
	m = append(m, []byte(text))
	// One that is part of another must not spoil the search for that.
	slices.SortFunc(m, func(a, b []byte) int { return len(b) - len(a) })
	return m
}

func (m mask) apply(data []byte) []byte {
	for _, text := range m {
		for rest := data; ; {
			at := bytes.Index(rest, text)
			if at < 0 {
				break
			}
			copy(rest[at:], bytes.Repeat([]byte{'*'}, len(text)))
			rest = rest[at+len(text):]
		}
	}
	return data
}

// unfinished is the length of the longest end of data with which a text begins.
func (m mask) unfinished(data []byte) (longest int) {
	for _, text := range m {
		for n := min(len(text)-1, len(data)); n > longest; n-- {
			if end := data[len(data)-n:]; end[0] == text[0] && bytes.HasPrefix(text, end) {
				longest = n
			}
		}
	}
	return longest
}

func (m mask) header(header http.Header) {
	for _, texts := range header {
		for i, text := range texts {
			texts[i] = string(m.apply([]byte(text)))
		}
	}
}

// A maskedBody holds back only what could be the start of a secret, so streams stay prompt.
type maskedBody struct {
	io.ReadCloser
	mask mask

	data  []byte
	ready int // how much of data may pass
	err   error
}

func (b *maskedBody) Read(p []byte) (int, error) {
	for b.ready == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.ReadCloser.Read(p)
		b.data = b.mask.apply(append(b.data, p[:n]...))
		if b.ready = len(b.data); !errors.Is(b.err, io.EOF) {
			b.ready -= b.mask.unfinished(b.data)
		}
	}
	if b.ready == 0 {
		return 0, b.err
	}
	n := copy(p, b.data[:b.ready])
	b.data, b.ready = append(b.data[:0], b.data[n:]...), b.ready-n
	return n, nil
}

// A maskedWriter also covers the headers of interim answers.
type maskedWriter struct {
	http.ResponseWriter
	mask mask
}

func (w maskedWriter) WriteHeader(status int) {
	w.mask.header(w.Header())
	w.ResponseWriter.WriteHeader(status)
}

func (w maskedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// A maskedError is for a transport's errors, which quote a malformed answer.
type maskedError struct {
	cause error
	mask  mask
}

func (e maskedError) Error() string { return string(e.mask.apply([]byte(e.cause.Error()))) }
func (e maskedError) Unwrap() error { return e.cause }
