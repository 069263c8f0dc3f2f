package sshgw

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	glider "github.com/gliderlabs/ssh"
	"golang.org/x/crypto/ssh"

	"sbx/internal/base/termtext"
	"sbx/pkg/api"
)

const (
	// maxChannels is for each direction of one connection.
	maxChannels = 1024
	maxRefusal  = 512
)

// A relay joins one client to its upstream.
type relay struct {
	ctx      context.Context
	client   glider.Context
	upstream ssh.Conn
	asked    invitations
	audit    recorder
	detach   func() bool

	inward, outward chan struct{} // a place for each open channel

	mu       sync.Mutex
	closing  bool
	channels sync.WaitGroup
}

func newRelay(ctx context.Context, client glider.Context, conn io.Closer, upstream Upstream, record func(api.AuditEvent)) *relay {
	r := &relay{
		ctx: ctx, client: client, upstream: upstream.Conn,
		asked: invitations{forwards: map[any]bool{}}, audit: recorder{record: record, forwards: map[[2]string]bool{}},
		inward: make(chan struct{}, maxChannels), outward: make(chan struct{}, maxChannels),
		detach: context.AfterFunc(ctx, func() { upstream.Conn.Close() }),
	}
	go ssh.DiscardRequests(upstream.Requests)
	go func() {
		for request := range upstream.Channels {
			if leave, ok := r.admit(request, r.outward); ok {
				go func() {
					defer leave()
					r.openOutward(request)
				}()
			}
		}
		// The upstream is gone, but its last output may still be on the way to the client.
		r.drain()
		conn.Close()
	}()
	return r
}

func (r *relay) admit(request ssh.NewChannel, places chan struct{}) (leave func(), ok bool) {
	r.mu.Lock()
	if ok = !r.closing && len(places) < cap(places); ok {
		places <- struct{}{}
		r.channels.Add(1)
	}
	r.mu.Unlock()
	if !ok {
		_ = request.Reject(ssh.ResourceShortage, "the connection takes no more channels")
	}
	return func() { <-places; r.channels.Done() }, ok
}

func (r *relay) drain() {
	r.mu.Lock()
	r.closing = true
	r.mu.Unlock()
	r.channels.Wait()
}

// close follows the client's departure. Each channel is closed before the
// connection is, because the agent keeps the processes of a lost connection.
func (r *relay) close() {
	impatient := time.AfterFunc(streamLinger, func() { r.upstream.Close() })
	r.drain()
	impatient.Stop()
	r.detach()
	r.upstream.Close()
}

// openInward passes only the standard types. The agent's own would let a client shut the guest down.
func (r *relay) openInward(request ssh.NewChannel) {
	kind := request.ChannelType()
	if kind != "session" && kind != "direct-tcpip" && kind != "direct-streamlocal@openssh.com" {
		_ = request.Reject(ssh.UnknownChannelType, "unsupported channel type")
		return
	}
	leave, ok := r.admit(request, r.inward)
	if !ok {
		return
	}
	defer leave()
	client, guest, ok := extend(request, r.upstream)
	switch {
	case ok && kind == "session":
		r.joinSession(client, guest)
	case ok:
		r.audit.forward("ssh, inward", request.ExtraData(), kind == "direct-tcpip")
		joinStream(client, guest)
	}
}

func (r *relay) openOutward(request ssh.NewChannel) {
	if !r.asked.covers(request) {
		_ = request.Reject(ssh.Prohibited, "the client did not ask for this")
		return
	}
	// A client that has asked for something has finished its handshake.
	if guest, client, ok := extend(request, r.client.Value(glider.ContextKeyConn).(ssh.Conn)); ok {
		joinStream(client, guest)
	}
}

// extend opens on conn the channel that was asked for, and passes the answer back.
func extend(request ssh.NewChannel, conn ssh.Conn) (near, far *end, ok bool) {
	near, far = new(end), new(end)
	var err error
	if far.Channel, far.requests, err = conn.OpenChannel(request.ChannelType(), request.ExtraData()); err != nil {
		reason, message := ssh.ConnectionFailed, "the connection was lost"
		if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
			reason, message = refusal.Reason, refusal.Message
		}
		_ = request.Reject(reason, termtext.Line(message[:min(len(message), maxRefusal)]))
		return nil, nil, false
	}
	if near.Channel, near.requests, err = request.Accept(); err != nil {
		far.Close()
		ssh.DiscardRequests(far.requests)
	}
	return near, far, err == nil
}
