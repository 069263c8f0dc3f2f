package sniff

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// maxMethod is longer than any method that a server knows.
const maxMethod = 32

// firstLine reads on in what may be a request line. Its parts pass as they
// come, since another protocol may be waiting for an answer to them; a server
// can do nothing with a line that has no end.
func (r *Reader) firstLine(line []byte) error {
	if _, err := r.in.Peek(1); err != nil {
		return err
	}
	part, _ := r.in.Peek(r.in.Buffered())
	if len(line) == 0 {
		// Servers skip empty lines before a request.
		if blank := len(part) - len(bytes.TrimLeft(part, "\r\n")); blank > 0 {
			r.raw, r.next = int64(blank), r.start
			return nil
		}
	}
	end := bytes.IndexByte(part, '\n')
	if end >= 0 {
		part = part[:end]
	}
	line = append(line, part...)
	method := line[:min(len(line), maxMethod+1)]
	if space := bytes.IndexAny(method, " \t\r"); space >= 0 {
		method = method[:space]
	}
	switch {
	case bytes.HasPrefix(line, []byte("SSH-2.0-")) && end >= 0 && !isRequest(line):
		return r.rest(Claim{Protocol: SSH})
	case bytes.HasPrefix(line, []byte("SSH-2.0-")) && end < 0 && len(line) < 256:
		// A banner's first word may be longer than a method.
	case len(method) > maxMethod || !httpguts.ValidHeaderFieldName(string(method)), end >= 0 && !isRequest(line):
		return r.rest(Claim{Protocol: Other})
	case len(line) > maxHead:
		return r.rest(Claim{Protocol: Garbled})
	case end >= 0:
		return r.request(string(line), len(part)+1)
	}
	r.raw, r.next = int64(len(part)), func() error { return r.firstLine(line) }
	return nil
}

// isRequest leaves out HTTP/2's preface, after which names cannot be read.
func isRequest(line []byte) bool {
	words := bytes.Fields(line)
	return len(words) >= 3 && bytes.HasPrefix(bytes.ToUpper(words[len(words)-1]), []byte("HTTP/")) && string(line) != "PRI * HTTP/2.0\r"
}

// request reads the header that follows a line, of which some bytes are yet to
// be taken. It accepts only what every server frames alike.
func (r *Reader) request(line string, untaken int) error {
	r.out = make([]byte, untaken)
	_, _ = io.ReadFull(r.in, r.out) // they are in the buffer
	fields, ok := r.fields()
	words := strings.Split(line, " ")
	hosts, lengths, codings := fields["host"], fields["content-length"], fields["transfer-encoding"]
	if !ok || len(words) != 3 || strings.Count(line, "\r") > 1 || len(hosts) > 1 || len(lengths)+len(codings) > 1 {
		return r.rest(Claim{Protocol: Garbled})
	}
	claim := claimOf(HTTP, cmp.Or(hosts...))
	if target := words[1]; words[0] == "CONNECT" {
		claim = claimOf(HTTP, target)
	} else if !strings.HasPrefix(target, "/") && target != "*" {
		// Servers differ on whether a whole URL or the Host counts.
		if u, err := url.Parse(target); err != nil || claimOf(HTTP, u.Host) != claim {
			claim = Claim{Protocol: Garbled}
		}
	}
	r.next = r.start
	if len(lengths) == 1 {
		length, err := strconv.ParseUint(lengths[0], 10, 63)
		r.raw, ok = int64(length), err == nil
	} else if len(codings) == 1 {
		r.next, ok = r.chunk, strings.EqualFold(codings[0], "chunked") && strings.HasPrefix(words[2], "HTTP/1.1")
	}
	if !ok || claim.Protocol == Garbled {
		return r.rest(Claim{Protocol: Garbled})
	}
	r.webSocket = strings.EqualFold(strings.Join(fields["upgrade"], ","), "websocket")
	return r.check(claim)
}

// fields reads up to an empty line. The names are in lower case.
func (r *Reader) fields() (fields map[string][]string, ok bool) {
	fields = map[string][]string{}
	for {
		line, ok := r.line()
		if !ok || line == "" {
			return fields, ok
		}
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) {
			return nil, false
		}
		name = strings.ToLower(name)
		fields[name] = append(fields[name], strings.Trim(value, " \t"))
	}
}

// line adds a line to r.out and gives it without its end.
func (r *Reader) line() (line string, ok bool) {
	from := len(r.out)
	for {
		part, err := r.in.ReadSlice('\n')
		r.out = append(r.out, part...)
		if len(r.out) > maxHead || err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return "", false
		}
		if err == nil {
			line = strings.TrimSuffix(string(r.out[from:len(r.out)-1]), "\r")
			return line, !strings.ContainsAny(line, "\r\x00")
		}
	}
}

// chunk reads the size of a body's next chunk.
func (r *Reader) chunk() error {
	if err := r.Await(); err != nil {
		return err
	}
	line, ok := r.line()
	digits, _, _ := strings.Cut(line, ";")
	size, err := strconv.ParseUint(digits, 16, 63)
	if ok = ok && err == nil && bytes.HasSuffix(r.out, []byte("\r\n")); ok && size == 0 {
		_, ok = r.fields()
		r.next = r.start
	} else {
		r.raw, r.next = int64(size), r.chunkEnd
	}
	if !ok {
		return r.rest(Claim{Protocol: Garbled})
	}
	return nil
}

func (r *Reader) chunkEnd() error {
	if err := r.Await(); err != nil {
		return err
	}
	if _, ok := r.line(); !ok || string(r.out) != "\r\n" {
		return r.rest(Claim{Protocol: Garbled})
	}
	r.next = r.chunk
	return nil
}
