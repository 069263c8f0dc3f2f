// Package oneconn serves HTTP on a single connection from a guest.
package oneconn

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

// The limits on what a guest may send, and how slowly.
const (
	MaxHeaderBytes = 64 << 10
	HeaderTimeout  = time.Minute
	idleTimeout    = 90 * time.Second
	maxStreams     = 100
)

// Serve handles the requests on conn until it or ctx ends, and closes it. A
// [crypto/tls.Conn] may speak HTTP/2.
func Serve(ctx context.Context, conn net.Conn, handle http.HandlerFunc) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	hijacked := false // only the goroutine of an HTTP/1 connection sets it
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				if hijacked {
					cancel()
				}
			}()
			handle(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateHijacked:
				hijacked = true
			case http.StateClosed:
				cancel()
			}
		},
		BaseContext:       func(net.Listener) context.Context { return ctx },
		MaxHeaderBytes:    MaxHeaderBytes,
		ReadHeaderTimeout: HeaderTimeout,
		IdleTimeout:       idleTimeout,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	_ = server.Serve(&listener{conn: conn, done: ctx.Done()}) // ends with the listener's error
	conn.Close()
}

type listener struct {
	conn  net.Conn
	done  <-chan struct{}
	given bool
}

func (l *listener) Accept() (net.Conn, error) {
	if !l.given {
		l.given = true
		return l.conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *listener) Close() error   { return nil }
func (l *listener) Addr() net.Addr { return l.conn.LocalAddr() }
