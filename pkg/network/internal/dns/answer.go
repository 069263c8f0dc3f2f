// Package dns answers a guest's queries as the host would answer them.
package dns

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"sbx/internal/state/netpolicy"
	"sbx/internal/sys/hostnet"
	"sbx/pkg/network/internal/egress"
)

const (
	// maxQueries is how many queries may wait for the host's resolvers.
	// Further ones get SERVFAIL.
	maxQueries = 128

	plainSize    = 512  // the most that a client without EDNS takes over UDP
	extendedSize = 1232 // the most that crosses any path unfragmented
	streamSize   = 65535

	hostsTTL       = 5
	maxHostsAnswer = 16 // so many addresses fit in plainSize with any name
	typeIXFR       = dnsmessage.Type(251)
)

// A Server answers one workspace's queries.
type Server struct {
	host  hostnet.Host
	hosts *hostnet.Hosts
	gate  *egress.Gate
	dial  func(ctx context.Context, network, address string) (net.Conn, error)
	slots chan struct{}
}

// New returns a server that reaches the host's resolvers with dial, for the
// names that the gate allows.
func New(host hostnet.Host, gate *egress.Gate, dial func(ctx context.Context, network, address string) (net.Conn, error)) *Server {
	return &Server{host: host, hosts: host.Hosts(), gate: gate, dial: dial, slots: make(chan struct{}, maxQueries)}
}

// A query is all that is kept of a guest's message. Nothing else in it reaches
// the host's resolvers.
type query struct {
	header   dnsmessage.Header
	question dnsmessage.Question
	edns     bool
	dnssec   bool
	size     int // the largest reply that the guest takes
}

func parseQuery(message []byte, stream bool) (q query, ok bool) {
	var p dnsmessage.Parser
	var err error
	if q.header, err = p.Start(message); err != nil || q.header.Response {
		return q, false
	}
	if q.question, err = p.Question(); err != nil {
		return q, false
	}
	q.size = plainSize
	if p.SkipAllQuestions() == nil && p.SkipAllAnswers() == nil && p.SkipAllAuthorities() == nil {
		if extra, err := p.AdditionalHeader(); err == nil && extra.Type == dnsmessage.TypeOPT {
			q.edns, q.dnssec, q.size = true, extra.DNSSECAllowed(), max(int(extra.Class), plainSize)
		}
	}
	if stream {
		q.size = streamSize
	}
	return q, true
}

// answerLocally gives the reply to a query that needs no resolver.
func (s *Server) answerLocally(q query) (reply []byte, answered bool) {
	name := q.question.Name.String()
	switch kind := q.question.Type; {
	case q.header.OpCode != 0:
		return q.reply(dnsmessage.Header{RCode: dnsmessage.RCodeNotImplemented}), true
	case q.question.Class != dnsmessage.ClassINET, kind == dnsmessage.TypeAXFR, kind == typeIXFR:
		return q.reply(dnsmessage.Header{RCode: dnsmessage.RCodeRefused}), true
	case netpolicy.Fold(name) == netpolicy.HostName && kind == dnsmessage.TypeA:
		return q.reply(dnsmessage.Header{}, &dnsmessage.AResource{A: egress.HostAddr().As4()}), true
	case netpolicy.Fold(name) == netpolicy.HostName:
		return q.reply(dnsmessage.Header{}), true
	case !s.mayResolve(q):
		// Unlike REFUSED, this lets a C library go on to its next search domain.
		return q.reply(dnsmessage.Header{RCode: dnsmessage.RCodeNameError}), true
	case kind == dnsmessage.TypeAAAA: // the link carries no IPv6
		return q.reply(dnsmessage.Header{}), true
	case kind == dnsmessage.TypeA:
		var records []dnsmessage.ResourceBody
		for _, addr := range s.hosts.Addrs(name) {
			records = append(records, &dnsmessage.AResource{A: addr.As4()})
		}
		if len(records) > 0 {
			return q.reply(dnsmessage.Header{}, records[:min(len(records), maxHostsAnswer)]...), true
		}
	case kind == dnsmessage.TypePTR:
		if target, err := dnsmessage.NewName(s.hosts.Name(reversed(name))); err == nil && target.Length > 0 {
			return q.reply(dnsmessage.Header{}, &dnsmessage.PTRResource{PTR: target}), true
		}
	}
	return nil, false
}

// answer passes the reply to send, at once or from a goroutine that it starts
// with spawn. A message that is no query gets no reply.
func (s *Server) answer(ctx context.Context, message []byte, stream bool, spawn func(func()), send func([]byte)) {
	q, ok := parseQuery(message, stream)
	if !ok {
		return
	}
	finish := func(reply []byte) {
		if !s.learn(q, reply) {
			reply = q.reply(dnsmessage.Header{RCode: dnsmessage.RCodeNameError})
		}
		if len(reply) > q.size {
			reply = q.reply(dnsmessage.Header{Truncated: true})
		}
		if reply != nil {
			send(reply)
		}
	}
	if reply, answered := s.answerLocally(q); answered {
		finish(reply)
		return
	}
	select {
	case s.slots <- struct{}{}:
		spawn(func() {
			defer func() { <-s.slots }()
			finish(s.forward(ctx, q))
		})
	default:
		finish(q.reply(dnsmessage.Header{RCode: dnsmessage.RCodeServerFailure}))
	}
}

func (q query) reply(header dnsmessage.Header, records ...dnsmessage.ResourceBody) []byte {
	header.ID, header.OpCode, header.RecursionDesired = q.header.ID, q.header.OpCode, q.header.RecursionDesired
	header.Response, header.RecursionAvailable = true, true
	return q.pack(header, records)
}

// pack gives nil for a name that cannot be encoded.
func (q query) pack(header dnsmessage.Header, records []dnsmessage.ResourceBody) []byte {
	m := dnsmessage.Message{Header: header, Questions: []dnsmessage.Question{q.question}}
	for _, body := range records {
		m.Answers = append(m.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: q.question.Name, Class: dnsmessage.ClassINET, TTL: hostsTTL},
			Body:   body,
		})
	}
	if q.edns {
		option := dnsmessage.Resource{Body: &dnsmessage.OPTResource{}}
		_ = option.Header.SetEDNS0(extendedSize, dnsmessage.RCodeSuccess, q.dnssec) // never fails
		m.Additionals = append(m.Additionals, option)
	}
	packed, _ := m.Pack()
	return packed
}

// reversed reads the address in a name such as 4.3.2.1.in-addr.arpa.
func reversed(name string) netip.Addr {
	digits, found := strings.CutSuffix(strings.ToLower(name), ".in-addr.arpa.")
	if !found {
		return netip.Addr{}
	}
	parts := strings.Split(digits, ".")
	slices.Reverse(parts)
	addr, _ := netip.ParseAddr(strings.Join(parts, "."))
	return addr
}
