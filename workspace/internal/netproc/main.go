package netproc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/sys/splice"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
	"sbx/pkg/network"
)

// A program that runs supervisors need know nothing of the role.
func init() {
	if len(os.Args) == 2 && os.Args[0] == "sbx" && os.Args[1] == role {
		if err := run(); err != nil {
			fmt.Fprintln(os.Stderr, "sbx: the network's process:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// inside is the confined process.
type inside struct {
	line  line
	stack atomic.Pointer[network.Stack]
}

func run() error {
	// At a shutdown, the supervisor still has to reach the agent.
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	_ = os.WriteFile("/proc/self/comm", []byte("sbx-network"), 0) // or ps would say "exe"
	conn, err := unixsock.Adopt(os.NewFile(lineFD, "line"))
	if err != nil {
		return err
	}
	if err := confineSelf(); err != nil {
		return err
	}
	for in := (&inside{line: line{conn, maxOrder}}); ; {
		call, err := in.line.accept()
		if err != nil {
			return nil
		}
		go in.serve(call)
	}
}

func (in *inside) serve(call *net.UnixConn) {
	defer call.Close()
	var r request
	if in.line.read(call, &r) != nil {
		return
	}
	var answer reply
	switch stack := in.stack.Load(); {
	case r.Op == opStart:
		answer = failure(in.start(call, r))
	case stack == nil:
		answer = failure(errors.New("the guest has no network yet"))
	case r.Op == opPolicy:
		policy, err := r.Policy.decode(in.secret)
		if answer = failure(err); err == nil {
			stack.SetPolicy(policy)
		}
	case r.Op == opTraffic:
		answer.Traffic = stack.Traffic()
	case r.Op == opListen:
		l, err := stack.Listen(r.Port)
		if answer = failure(err); err == nil {
			go in.passOn(l, r.Port)
		}
	case r.Op == opDial:
		guest, err := dialUntilClosed(stack, r.Port, call)
		if answer = failure(err); err == nil {
			_ = write(call, answer) // If the supervisor has gone, join finds that.
			join(call, guest)
			return
		}
	}
	_ = write(call, answer) // The supervisor may have given up.
}

func (in *inside) start(call *net.UnixConn, r request) error {
	policy, err := r.Policy.decode(in.secret)
	if err != nil {
		return err
	}
	f, err := receiveFile(call)
	if err != nil {
		return err
	}
	var l link.Link = f
	if r.Stream {
		conn, err := unixsock.Adopt(f)
		if err != nil {
			return err
		}
		l = link.NewStream(conn)
	}
	stack, err := network.New(l, network.Config{Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)), Policy: policy, Audit: in.audit})
	if in.stack.Store(stack); err == nil {
		go in.reportSent(stack)
	}
	return err
}

func (in *inside) ask(r request) (reply, error) {
	conn, err := in.line.open(r)
	if err != nil {
		return reply{}, err
	}
	defer conn.Close()
	return in.line.await(conn)
}

// audit waits, so that nothing is let through before it is on record.
func (in *inside) audit(e api.AuditEvent) {
	// A guest chooses some of this text, and must not make an event too long to be taken.
	for _, text := range []*string{&e.Target, &e.Detail} {
		*text = (*text)[:min(len(*text), maxReport/16)]
	}
	_, _ = in.ask(request{Op: opAudit, Event: &e}) // It fails only as the workspace ends.
}

func (in *inside) secret(name string) (string, error) {
	answer, err := in.ask(request{Op: opSecret, Secret: name})
	return string(answer.Value), err
}

func (in *inside) passOn(l net.Listener, port uint16) {
	for {
		guest, err := l.Accept()
		if err != nil {
			return
		}
		if call, err := in.line.open(request{Op: opAccept, Port: port}); err != nil {
			guest.Close()
		} else {
			go join(call, guest)
		}
	}
}

// dialUntilClosed gives up when the supervisor does. That sends nothing before it has the reply, so anything to read is the end.
func dialUntilClosed(stack *network.Stack, port uint16, call *net.UnixConn) (net.Conn, error) {
	ctx, cancel := context.WithCancel(context.Background())
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		defer cancel()
		_, _ = call.Read(make([]byte, 1))
	}()
	guest, err := stack.DialGuest(ctx, port)
	_ = call.SetReadDeadline(time.Unix(1, 0)) // It fails only on a closed socket, and so does the next.
	<-watched
	_ = call.SetReadDeadline(time.Time{})
	return guest, err
}

// A closable has no better way than closing to say that it broke.
type closable struct{ net.Conn }

func (c closable) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }
func (c closable) Reset()            { c.Close() }

func join(call *net.UnixConn, guest net.Conn) {
	defer call.Close()
	defer guest.Close()
	_ = call.SetWriteBuffer(socketBuffer) // The host gives what it allows.
	splice.Join(context.Background(), closable{call}, closable{guest})
}
