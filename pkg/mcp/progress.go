package mcp

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/base/termtext"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	progressEvery = time.Second
	maxNews       = 200
)

// news is the last line that a call has to show for its work.
type news struct {
	mu     sync.Mutex
	latest termtext.Clip
}

func (n *news) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.latest.Write(p)
}

func (n *news) line() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	text := strings.TrimSpace(plain(string(n.latest.End())))
	text = text[strings.LastIndexAny(text, "\r\n")+1:]
	return termtext.Line(strings.ToValidUTF8(fmt.Sprintf("%.*s", maxNews, text), ""))
}

type newsKey struct{}

// newsOf takes text whose last line is to be the progress of the call.
func newsOf(ctx context.Context) io.Writer {
	if n, asked := ctx.Value(newsKey{}).(*news); asked {
		return n
	}
	return io.Discard
}

// withProgress reports on a call until stop, if the client has asked for that. It
// does so with nothing new to say too, since clients give up on a call that is silent.
func withProgress(ctx context.Context, req *sdk.CallToolRequest) (_ context.Context, stop func()) {
	token := req.Params.GetProgressToken()
	if token == nil {
		return ctx, func() {}
	}
	n := &news{latest: termtext.Clip{Tail: 4 << 10}}
	done := make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for began := time.Now(); ; {
			select {
			case <-done:
				return
			case <-time.After(progressEvery):
			}
			// A client that has gone shows in the call's context.
			_ = req.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: token, Progress: time.Since(began).Truncate(time.Second).Seconds(), Message: n.line()})
		}
	})
	return context.WithValue(ctx, newsKey{}, n), func() {
		close(done)
		reporter.Wait()
	}
}

// reporting gives a client whose steps are the progress of the call.
func (s *server) reporting(ctx context.Context) *client.Client {
	if ctx.Value(newsKey{}) == nil {
		return s.client
	}
	return s.client.WithProgress(func(p api.Progress) {
		fmt.Fprintf(newsOf(ctx), "%s\n%s", p.Step, p.Output)
		s.log(p)
	})
}
