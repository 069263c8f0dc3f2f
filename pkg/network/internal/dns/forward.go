package dns

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// forwardTimeout is below the five seconds after which a C library gives up.
	forwardTimeout = 4500 * time.Millisecond
	// stagger is how long a resolver has before the next is asked as well.
	stagger = time.Second
)

// forward asks the host's resolvers in their order, and each once more if none
// has answered. It reads their list each time, since a VPN changes it.
func (s *Server) forward(ctx context.Context, q query) []byte {
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	conf := s.host.Resolvers()
	attempts := 2 * len(conf.Servers)
	replies := make(chan []byte, attempts)

	for started, failed := 0, 0; failed < attempts && ctx.Err() == nil; {
		if started < attempts {
			server := conf.Servers[started%len(conf.Servers)].String()
			started++
			go func() { replies <- s.ask(ctx, server, q, conf.TCP) }()
		}
		select {
		case reply := <-replies:
			if reply != nil {
				binary.BigEndian.PutUint16(reply, q.header.ID)
				return reply
			}
			failed++
		case <-time.After(stagger):
		case <-ctx.Done():
		}
	}
	return q.reply(dnsmessage.Header{RCode: dnsmessage.RCodeServerFailure})
}

// ask gives one resolver's whole reply, or nil if it has none to give.
func (s *Server) ask(ctx context.Context, server string, q query, stream bool) []byte {
	network := "udp"
	if stream {
		network = "tcp"
	}
	conn, err := s.dial(ctx, network, server)
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	id := uint16(rand.Uint32())
	message := q.pack(dnsmessage.Header{
		ID: id, RecursionDesired: true, AuthenticData: q.header.AuthenticData, CheckingDisabled: q.header.CheckingDisabled,
	}, nil)
	read := func() ([]byte, error) {
		buf := make([]byte, 4096)
		n, err := conn.Read(buf)
		return buf[:n], err
	}
	if stream {
		message, read = framed(message), func() ([]byte, error) { return readFramed(conn) }
	}
	if _, err := conn.Write(message); err != nil {
		return nil
	}
	for {
		reply, err := read()
		if err != nil {
			return nil
		}
		var p dnsmessage.Parser
		header, err := p.Start(reply)
		if err != nil || !header.Response || header.ID != id {
			continue
		}
		if header.RCode != dnsmessage.RCodeSuccess && header.RCode != dnsmessage.RCodeNameError {
			return nil
		}
		if header.Truncated && !stream {
			return s.ask(ctx, server, q, true)
		}
		if echo, err := p.Question(); err == nil && echo.Type == q.question.Type && strings.EqualFold(echo.Name.String(), q.question.Name.String()) {
			return reply
		}
	}
}
