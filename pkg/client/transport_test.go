package client_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/layout"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const refusal = `{"error":{"code":"invalid","message":"refused"}}`

type fakeDaemon struct {
	*httptest.Server
	client      *client.Client
	connections atomic.Int32
}

func serve(t *testing.T, way string, handle http.HandlerFunc) *fakeDaemon {
	d := &fakeDaemon{Server: httptest.NewUnstartedServer(handle)}
	d.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			d.connections.Add(1)
		}
	}
	var options client.Options
	if way == "unix" {
		options.Home, options.Program = t.TempDir(), "false"
		home := layout.Home(options.Home)
		if err := home.Prepare(); err != nil {
			t.Fatal(err)
		}
		d.Listener.Close()
		d.Listener = must(unixsock.Listen(home.DaemonSocket()))
		d.Start()
	} else {
		d.StartTLS()
		options.Host, options.TLS = d.URL, d.Client().Transport.(*http.Transport).TLSClientConfig
	}
	d.client = must(client.New(options))
	t.Cleanup(d.Close)
	t.Cleanup(func() { d.client.Close() })
	return d
}

func bothWays(t *testing.T, test func(t *testing.T, way string)) {
	for _, way := range []string{"unix", "tls"} {
		t.Run(way, func(t *testing.T) { test(t, way) })
	}
}

func succeed(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, `{"result":{}}`) }

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want %q", err, text)
	}
}

func TestReadsShareAConnection(t *testing.T) {
	d := serve(t, "tls", succeed)
	for range 20 {
		must(d.client.Get(t.Context(), "a"))
	}
	if n := d.connections.Load(); n > 5 {
		t.Errorf("20 reads took %d connections", n)
	}
}

func TestCallsOutliveStaleConnections(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		d := serve(t, way, succeed)
		for range 10 {
			must(d.client.Get(t.Context(), "a"))
			d.CloseClientConnections()
			must(d.client.Start(t.Context(), "a"))
		}
	})
}

func TestAWriteThatWasReadIsNotRepeated(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		var writes atomic.Int32
		d := serve(t, way, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get(sessionproto.KeyHeader) == "key" {
				_, _ = io.Copy(io.Discard, r.Body)
				writes.Add(1)
				panic(http.ErrAbortHandler)
			}
			succeed(w, r)
		})
		must(d.client.Get(t.Context(), "a"))
		_, err := d.client.Create(client.WithIdempotencyKey(t.Context(), "key"), api.CreateRequest{})
		wantError(t, err, "went away")
		if writes.Load() != 1 {
			t.Errorf("it was sent %d times", writes.Load())
		}
	})
}

func TestAnUploadSurvivesADaemonThatMakesWay(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		var asked atomic.Int32
		got := make(chan []byte, 1)
		d := serve(t, way, func(w http.ResponseWriter, r *http.Request) {
			if asked.Add(1) < 3 {
				w.Header().Set(sessionproto.RetryHeader, "1")
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			body, _ := io.ReadAll(r.Body)
			got <- body
			succeed(w, r)
		})
		must(d.client.ImportSnapshot(t.Context(), "", strings.NewReader("whole")))
		if body := <-got; string(body) != "whole" {
			t.Errorf("the daemon got %q", body)
		}
	})
}

func TestAnUploadGetsAnEarlyRefusal(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		d := serve(t, way, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			_, _ = io.CopyN(io.Discard, r.Body, 1000)
			fmt.Fprintln(w, refusal)
		})
		for range 20 {
			_, err := d.client.ImportSnapshot(t.Context(), "", rand.Reader)
			wantError(t, err, "refused")
		}
	})
}

func TestAFailedReaderCutsTheUploadShort(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		cut := make(chan bool, 1)
		d := serve(t, way, func(w http.ResponseWriter, r *http.Request) {
			_, err := io.Copy(io.Discard, r.Body)
			cut <- err != nil
			fmt.Fprintln(w, refusal)
		})
		_, err := d.client.ImportSnapshot(t.Context(), "", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("bad disk"))))
		wantError(t, err, "bad disk")
		if !<-cut {
			t.Error("the daemon took the upload for whole")
		}
	})
}

func TestASilentUploadEndsWithTheDaemon(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		d := serve(t, way, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.CopyN(io.Discard, r.Body, 1)
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				conn.Close()
			}
		})
		silent, w := io.Pipe()
		defer w.Close()
		_, err := d.client.ImportSnapshot(t.Context(), "", io.MultiReader(strings.NewReader("x"), silent))
		wantError(t, err, "went away")
	})
}

func TestACanceledWriteWaitsToBeUndone(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var undone atomic.Bool
		d := serve(t, way, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			cancel()
			<-r.Context().Done()
			time.Sleep(50 * time.Millisecond)
			undone.Store(true)
			fmt.Fprintln(w, refusal)
		})
		if _, err := d.client.Create(ctx, api.CreateRequest{}); !errors.Is(err, context.Canceled) || !undone.Load() {
			t.Errorf("got %v, with undone=%v", err, undone.Load())
		}
	})
}

func TestCallsLeaveNothingOpen(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		d := serve(t, way, func(w http.ResponseWriter, r *http.Request) {
			succeed(w, r)
			if strings.HasSuffix(r.URL.Path, "/logs") {
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			}
		})
		open := func() int { return runtime.NumGoroutine() + len(must(os.ReadDir("/dev/fd"))) }
		before := open()
		for range 20 {
			must(d.client.Get(t.Context(), "a"))
			must(d.client.Start(t.Context(), "a"))
			must(d.client.ImportSnapshot(t.Context(), "", rand.Reader))
			must(d.client.Logs(t.Context(), "a", true)).Close()
		}
		d.client.Close()
		for deadline := time.Now().Add(20 * time.Second); open() > before+5; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("goroutines and descriptors went from %d to %d", before, open())
			}
		}
	})
}
