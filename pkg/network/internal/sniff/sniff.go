// Package sniff finds the server names that a guest states on a connection, in
// a TLS hello or in each HTTP request, before they reach the server. It changes
// no byte.
package sniff

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"strings"

	"sbx/internal/state/netpolicy"
)

// maxHead bounds a TLS hello, and the header of an HTTP request.
const maxHead = 128 << 10

// A Protocol is what a guest's bytes look like.
type Protocol int

const (
	Other Protocol = iota
	SSH
	TLS
	HTTP
	// Garbled began like TLS or HTTP. A server may find a name in it that we do not.
	Garbled
)

// A Claim is what the guest says about the server that it wants.
type Claim struct {
	Protocol Protocol
	// Name is a folded host name. It is empty if there is none, or an address in its place.
	Name string
}

// A Reader gives a guest's bytes once the claims in them have passed a check.
// An error of the check ends the stream.
type Reader struct {
	in    *bufio.Reader
	check func(Claim) error

	out  []byte       // read, and fit to pass
	raw  int64        // how many further bytes pass unread
	next func() error // what is to be read after those
	err  error

	// webSocket says that the last request asked for one.
	webSocket bool
}

func NewReader(guest io.Reader, check func(Claim) error) *Reader {
	r := &Reader{in: bufio.NewReader(guest), check: check}
	r.next = r.start
	return r
}

func (r *Reader) Read(p []byte) (int, error) {
	if err := r.Fill(); err != nil {
		return 0, err
	}
	if len(r.out) > 0 {
		n := copy(p, r.out)
		r.out = r.out[n:]
		return n, nil
	}
	n, err := r.in.Read(p[:min(int64(len(p)), r.raw)])
	r.raw -= int64(n)
	return n, err
}

// Await returns once the guest has sent anything. The stream survives its
// error, so it can be ended with a deadline.
func (r *Reader) Await() error {
	_, err := r.in.Peek(1)
	return err
}

// Fill reads until something may pass. A TLS hello has then been checked.
func (r *Reader) Fill() error {
	for len(r.out) == 0 && r.raw == 0 && r.err == nil {
		r.err = r.next()
	}
	return r.err
}

// start is where a connection, or a further request on it, begins.
func (r *Reader) start() error {
	first, err := r.in.Peek(1)
	if err != nil {
		return err
	}
	// A client's frame has its mask bit set, and no server reads a method with such a byte.
	if r.webSocket {
		if frame, _ := r.in.Peek(2); len(frame) == 2 && frame[1]&0x80 != 0 {
			r.raw = math.MaxInt64
			return nil
		}
	}
	const alert, handshake, major = 21, 22, 3
	if first[0] == handshake || first[0] == alert { // some servers skip a warning before the hello
		if record, _ := r.in.Peek(2); len(record) == 2 && record[1] == major {
			return r.hello()
		}
	}
	return r.firstLine(nil)
}

// rest checks a last claim, and lets all else pass.
func (r *Reader) rest(claim Claim) error {
	r.raw = math.MaxInt64
	return r.check(claim)
}

// hello has crypto/tls do the parsing, and stops it there.
func (r *Reader) hello() error {
	claim := Claim{Protocol: Garbled}
	var seen bytes.Buffer
	_ = tls.Server(readOnly{reader: io.TeeReader(io.LimitReader(r.in, maxHead), &seen)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			claim = claimOf(TLS, hello.ServerName)
			return nil, errors.ErrUnsupported
		},
	}).Handshake()
	r.out = seen.Bytes()
	return r.rest(claim)
}

func claimOf(protocol Protocol, host string) Claim {
	if name, port, err := net.SplitHostPort(host); err == nil && strings.Trim(port, "0123456789") == "" {
		host = name
	}
	name := netpolicy.Fold(host)
	switch {
	case name == "" || net.ParseIP(strings.Trim(name, "[]")) != nil:
		return Claim{Protocol: protocol}
	case !netpolicy.IsName(name):
		return Claim{Protocol: Garbled}
	}
	return Claim{protocol, name}
}

// readOnly has what a TLS server calls before it has answered a hello.
type readOnly struct {
	net.Conn
	reader io.Reader
}

func (c readOnly) Read(p []byte) (int, error) { return c.reader.Read(p) }
func (readOnly) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }
