// Package desk is where routers meet. They keep no state and never speak to each other, so
// what two of them must agree on is kept by a node, for as long as a connection to it lasts.
//
// A hold is a POST whose body stays open. The end of the body releases it.
package desk

import (
	"bufio"
	"context"
	"net/http"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/principal"
)

const (
	// ClaimPath, followed by a name, is a hold that only one router has at a time.
	ClaimPath = "/node/claims/"
	// LeasePath, followed by an ID, is a hold on that lease. Each line of the reply names another node at which the
	// holder is to hold it, and the holder writes that name back once it does. With /nodes after it, it takes an [Extension].
	LeasePath = "/node/leases/"
	// NotePath, followed by a workspace's name, takes and gives a [Note].
	NotePath = "/node/notes/"
)

// A key keeps each tenant's names apart.
type key struct{ tenant, name string }

type desk struct {
	next http.Handler

	mu                sync.Mutex
	claims            map[key]chan struct{}
	leases            map[key]*lease
	notes, olderNotes map[key]string
}

// New serves the desk's paths, and leaves the rest to next, which is also what takes leases.
func New(next http.Handler) http.Handler {
	d := &desk{next: next, claims: map[key]chan struct{}{}, leases: map[key]*lease{}, notes: map[key]string{}}
	mux := http.NewServeMux()
	for pattern, serve := range map[string]func(http.ResponseWriter, *http.Request, key){
		ClaimPath + "{name}": d.claim, LeasePath + "{name}": d.hold, LeasePath + "{name}/nodes": d.extend, NotePath + "{name}": d.note,
	} {
		mux.HandleFunc("POST "+pattern, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex() // every HTTP/1 server can
			if who, err := principal.Read(r.Header); err != nil {
				daemon.Refuse(w, err)
			} else {
				serve(w, r, key{who.Tenant, r.PathValue("name")})
			}
		})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, pattern := mux.Handler(r); pattern != "" {
			mux.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func (d *desk) claim(w http.ResponseWriter, r *http.Request, k key) {
	for {
		d.mu.Lock()
		taken := d.claims[k]
		if taken == nil {
			d.claims[k] = make(chan struct{})
			d.mu.Unlock()
			break
		}
		d.mu.Unlock()
		select {
		case <-taken:
		case <-r.Context().Done():
			panic(http.ErrAbortHandler)
		}
	}
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		close(d.claims[k])
		delete(d.claims, k)
	}()
	_ = http.NewResponseController(w).Flush() // a router that has gone ends the body
	if !readLines(r.Context(), w, r, func(string) {}) {
		panic(http.ErrAbortHandler)
	}
}

// readLines reports whether the body ended in order before ctx did. If not, the connection must carry
// no other call: a read that was interrupted has the server cancel all that come after it.
func readLines(ctx context.Context, w http.ResponseWriter, r *http.Request, each func(string)) bool {
	interrupted := make(chan struct{})
	unwatch := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = http.NewResponseController(w).SetReadDeadline(time.Now())
	})
	lines := bufio.NewScanner(r.Body)
	for lines.Scan() {
		each(lines.Text())
	}
	if !unwatch() {
		<-interrupted
		return false
	}
	return lines.Err() == nil
}
