package sshgw

import (
	"context"
	"io"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"sbx/internal/sys/streams"
)

// These are how long a guest may take to accept the rest of what a client sent
// before it closed the channel. A session's program may never read its input.
const (
	streamLinger  = time.Minute
	sessionLinger = time.Second
)

// An end is one of the two channels that are joined.
type end struct {
	ssh.Channel
	requests <-chan *ssh.Request
	// replying keeps the channel from being closed between a request and its
	// reply. A quick command is over before its "exec" has been answered.
	replying sync.Mutex
}

// A flow is one direction of a channel.
type flow struct {
	from, to *end
	// passes picks the requests that are relayed. Nil means none.
	passes func(*ssh.Request) bool
	// copy moves the data. Nil means the main stream, as it is.
	copy func()
	// linger bounds the wait for data once from has closed. Zero is no bound.
	linger time.Duration
}

func joinStream(client, guest *end) {
	join(flow{from: client, to: guest, linger: streamLinger}, flow{from: guest, to: client})
}

func (r *relay) joinSession(client, guest *end) {
	record := sessionRecord{record: r.audit.record, files: sftpWatcher{record: r.audit.record}}
	defer record.ended()
	inward := flow{from: client, to: guest, linger: sessionLinger, passes: func(request *ssh.Request) bool {
		switch request.Type {
		case "auth-agent-req@openssh.com":
			r.asked.agent.Store(true)
		case "env", "pty-req", "shell", "exec", "subsystem", "window-change", "signal", "eow@openssh.com":
		default:
			return false
		}
		record.asked(request)
		return true
	}}
	inward.copy = func() { pour(guest, io.TeeReader(client, &record.files)) }
	outward := flow{from: guest, to: client, passes: func(request *ssh.Request) bool {
		if request.WantReply || request.Type != "exit-status" && request.Type != "exit-signal" {
			return false
		}
		record.told(request)
		return true
	}}
	outward.copy = func() {
		var stderr sync.WaitGroup
		stderr.Go(func() { pour(client.Stderr(), guest.Stderr()) })
		pour(client, guest)
		stderr.Wait()
		if cause := context.Cause(r.ctx); cause != nil {
			_, _ = io.WriteString(client.Stderr(), describe(cause))
		}
	}
	join(inward, outward)
}

func join(a, b flow) {
	var other sync.WaitGroup
	other.Go(a.run)
	b.run()
	other.Wait()
}

// run keeps the order that clients count on, although the library delivers
// data and requests apart: an exit status, then the end of the data, then the close.
func (f flow) run() {
	copied := make(chan struct{})
	go func(done chan<- struct{}) {
		defer close(done)
		if f.copy != nil {
			f.copy()
		} else {
			pour(f.to, f.from)
		}
	}(copied)
	var expired <-chan time.Time
	for requests := f.from.requests; requests != nil || copied != nil; {
		select {
		case request, open := <-requests:
			if open {
				f.pass(request)
			} else if requests = nil; f.linger > 0 {
				expired = time.After(f.linger)
			}
		case <-copied:
			copied = nil
			for range len(requests) {
				f.pass(<-requests)
			}
			_ = f.to.CloseWrite() // it may have closed already
		case <-expired:
			copied = nil
		}
	}
	f.to.replying.Lock()
	defer f.to.replying.Unlock()
	f.to.Close()
}

func (f flow) pass(request *ssh.Request) {
	f.from.replying.Lock()
	defer f.from.replying.Unlock()
	ok := f.passes != nil && f.passes(request)
	if ok {
		ok, _ = f.to.SendRequest(request.Type, request.WantReply, request.Payload)
	}
	_ = request.Reply(ok, nil)
}

// pour reads to the end even when to has closed, so that the sender is never left stuck.
func pour(to io.Writer, from io.Reader) {
	if streams.Copy(to, from) != nil {
		_, _ = io.Copy(io.Discard, from)
	}
}
