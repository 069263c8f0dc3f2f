package sniff

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

type recorder struct {
	net.Conn
	written []byte
}

func (r *recorder) Write(p []byte) (int, error) {
	r.written = append(r.written, p...)
	return 0, io.ErrClosedPipe
}

func hello(name string) string {
	var conn recorder
	_ = tls.Client(&conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
	return string(conn.written)
}

// inTwoRecords cuts a hello before its name.
func inTwoRecords(hello string) string {
	rest := hello[5+20:]
	return hello[:3] + "\x00\x14" + hello[5:5+20] + hello[:3] + string([]byte{byte(len(rest) >> 8), byte(len(rest))}) + rest
}

const (
	get     = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
	getB    = "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"
	post    = "POST / HTTP/1.1\r\nHost: a.test\r\n"
	chunked = post + "Transfer-Encoding: chunked\r\n\r\n"
)

func streams() [][2]string {
	return [][2]string{
		{hello("A.test") + getB, "tls:a.test"},
		{inTwoRecords(hello("a.test")), "tls:a.test"},
		{"\x15\x03\x01\x00\x02\x01\x5b" + hello("a.test"), "tls:a.test"},
		{hello(""), "tls:"},
		{hello("a.test")[:60], "garbled:"},
		{"\x16\x00\x00\x00", "other:"},
		{"SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n" + getB, "ssh:"},
		{"SSH-2.0-a_rather_long_name_of_a_library_1.2.3\r\n", "ssh:"},
		{"SSH-2.0-x / HTTP/1.1\r\nHost: b.test\r\n\r\n", "http:b.test"},
		{"EHLO a.test\r\n", "other:"},
		{"*1\r\n$4\r\nPING\r\n", "other:"},
		{"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "other:"},
		{get + "\r\n" + getB, "http:a.test http:b.test"},
		{"GET / HTTP/1.0\nhOsT:\tA.test.:8080 \n\n", "http:a.test"},
		{"GET / HTTP/1.0\r\n\r\n", "http:"},
		{"GET / HTTP/1.1\r\nHost: 192.0.2.1:81\r\n\r\n", "http:"},
		{"GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", "http:a.test"},
		{"CONNECT b.test:443 HTTP/1.1\r\n\r\n" + hello("c.test"), "http:b.test tls:c.test"},
		{fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s%s", post, len(getB), getB, get), "http:a.test http:a.test"},
		{fmt.Sprintf("%s%x;x=y\r\n%s\r\n0\r\nSum: 1\r\n\r\n%s", chunked, len(getB), getB, get), "http:a.test http:a.test"},
		{post + "Upgrade: websocket\r\n\r\n\x81\x80" + getB, "http:a.test"},
		{post + "Upgrade: websocket\r\n\r\nGET http://b.test/\r\n", "http:a.test other:"},
		{post + "Upgrade: h2c\r\n\r\nPRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "http:a.test other:"},
		{post + "Upgrade: websocket\r\n\r\n" + getB, "http:a.test http:b.test"},
		{get + "\x81\x00", "http:a.test other:"},
		{"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", "garbled:"},
		{"GET\t/\tHTTP/1.1\r\nHost: b.test\r\n\r\n", "garbled:"},
		{post + "Host: b.test\r\n\r\n", "garbled:"},
		{post + "Host : b.test\r\n\r\n", "garbled:"},
		{post + "X: 1\rHost: b.test\r\n\r\n", "garbled:"},
		{post + " b.test\r\n\r\n", "garbled:"},
		{"GET / HTTP/1.1\r\nHost: b.test/.a.test\r\n\r\n", "garbled:"},
		{post + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n", "garbled:"},
		{post + "Content-Length: +5\r\n\r\n", "garbled:"},
		{chunked + "1\r\nxx\r\n", "http:a.test garbled:"},
		{post + "X: " + strings.Repeat("x", maxHead) + "\r\n\r\n", "garbled:"},
	}
}

func claimsIn(t *testing.T, stream string, cut func(io.Reader) io.Reader) (claims []string) {
	passed, err := io.ReadAll(NewReader(cut(strings.NewReader(stream)), func(c Claim) error {
		claims = append(claims, []string{"other", "ssh", "tls", "http", "garbled"}[c.Protocol]+":"+c.Name)
		return nil
	}))
	if err != nil || string(passed) != stream {
		t.Fatalf("%.200q passed as %.200q: %v", stream, passed, err)
	}
	return claims
}

func whole(r io.Reader) io.Reader { return r }

func TestClaims(t *testing.T) {
	for _, c := range streams() {
		for _, cut := range []func(io.Reader) io.Reader{whole, iotest.OneByteReader} {
			if got := strings.Join(claimsIn(t, c[0], cut), " "); got != c[1] {
				t.Errorf("%.100q: got %q, want %q", c[0], got, c[1])
			}
		}
	}
}

// FuzzReader checks that no byte changes, and that Go's own server finds in
// what passes no request for a site other than the allowed one.
func FuzzReader(f *testing.F) {
	for _, c := range streams() {
		f.Add(c[0][:min(len(c[0]), 2000)])
	}
	f.Fuzz(func(t *testing.T, stream string) {
		claimsIn(t, stream, whole)
		passed, _ := io.ReadAll(NewReader(strings.NewReader(stream), func(c Claim) error {
			if c.Name != "a.test" {
				return errors.New("denied")
			}
			return nil
		}))
		for in := bufio.NewReader(bytes.NewReader(passed)); ; {
			request, err := http.ReadRequest(in)
			if err != nil {
				return
			}
			if claimOf(HTTP, request.Host).Name != "a.test" {
				t.Fatalf("a request for %q passed in %q", request.Host, passed)
			}
			if _, err := io.Copy(io.Discard, request.Body); err != nil || slices.Contains([]string{"CONNECT", "PRI"}, request.Method) {
				return
			}
		}
	})
}
