package tests3

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

// A Proxy stands before a server. It counts what passes, and can cut, damage or refuse it.
type Proxy struct {
	URL string

	server string
	mu     sync.Mutex
	tally
}

type tally struct {
	refusing               bool
	every, layers, spoiled int
	moved                  int64
	// seen has "METHOD KEY" for each request.
	seen map[string]bool
}

// Proxy starts one for the length of a test.
func (s *Server) Proxy(t testing.TB) *Proxy {
	p := &Proxy{server: s.URL}
	p.Reset()
	listener := httptest.NewServer(p)
	t.Cleanup(listener.Close)
	p.URL = listener.URL
	return p
}

func (p *Proxy) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

// Reset ends the faults, and forgets what has passed.
func (p *Proxy) Reset() { p.locked(func() { p.tally = tally{seen: map[string]bool{}} }) }

// Spoil takes every nth layer on its first way, in either direction, and in turn cuts it off or changes a byte of it.
func (p *Proxy) Spoil(n int) { p.locked(func() { p.every = n }) }

// Refuse has every request answered with 403.
func (p *Proxy) Refuse(on bool) { p.locked(func() { p.refusing = on }) }

// Spoiled counts the requests that were cut or damaged.
func (p *Proxy) Spoiled() (n int) {
	p.locked(func() { n = p.spoiled })
	return n
}

// Moved counts the bytes of the bodies, in both directions.
func (p *Proxy) Moved() (n int64) {
	p.locked(func() { n = p.moved })
	return n
}

// Touched gives those of keys for which there was a request with that method.
func (p *Proxy) Touched(method string, keys []string) (touched []string) {
	p.locked(func() {
		for _, key := range keys {
			if p.seen[method+" "+key] {
				touched = append(touched, key)
			}
		}
	})
	return touched
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var refused, cut, damage bool
	p.locked(func() {
		request := r.Method + " " + strings.TrimPrefix(r.URL.Path, "/"+Bucket+"/")
		if p.every > 0 && !p.seen[request] && strings.Contains(request, "/layers/") && (r.Method == http.MethodPut || r.Method == http.MethodGet) {
			if p.layers++; p.layers%p.every == 0 {
				p.spoiled++
				cut, damage = p.spoiled%2 == 0, p.spoiled%2 == 1
			}
		}
		p.seen[request], refused = true, p.refusing
	})
	sent, err := io.ReadAll(r.Body)
	switch {
	case refused:
		w.WriteHeader(http.StatusForbidden)
		return
	case err != nil || cut && len(sent) > 0:
		panic(http.ErrAbortHandler)
	case damage && len(sent) > 0:
		sent[len(sent)/2] ^= 1
	}
	out, _ := http.NewRequestWithContext(r.Context(), r.Method, p.server+r.RequestURI, bytes.NewReader(sent)) // it has been parsed before
	out.Header, out.Host = r.Header, r.Host                                                                   // both are signed
	reply, err := http.DefaultTransport.RoundTrip(out)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer reply.Body.Close()
	received, _ := io.ReadAll(reply.Body) // its length tells the client of a failure
	p.locked(func() { p.moved += int64(len(sent) + len(received)) })
	if damage && len(sent) == 0 && len(received) > 0 {
		received[len(received)/2] ^= 1
	} else if cut {
		received = received[:len(received)/2]
	}
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.StatusCode)
	_, _ = w.Write(received) // fails only if the client has gone
}
