package tenant

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"

	"sbx/internal/proto/sessionproto"
	"sbx/internal/sys/streams"
)

// relay passes a reply on as it comes.
func relay(w http.ResponseWriter, reply *http.Response) {
	reply.Header.Del("Connection")
	keepNotices(w, reply)
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.StatusCode)
	size := int64(256 << 10)
	if reply.ContentLength >= 0 {
		size = min(size, reply.ContentLength+1)
	}
	control, buffer := http.NewResponseController(w), make([]byte, size)
	for {
		if reply.ContentLength < 0 && control.Flush() != nil {
			return
		}
		n, err := reply.Body.Read(buffer)
		if _, unwritten := w.Write(buffer[:n]); unwritten != nil || errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			panic(http.ErrAbortHandler) // the only way left to say that it is not whole
		}
	}
}

// keepNotices puts the notices of whoever forwards the request before the daemon's.
func keepNotices(w http.ResponseWriter, reply *http.Response) {
	if own := w.Header()[sessionproto.NoticeHeader]; len(own) > 0 {
		reply.Header[sessionproto.NoticeHeader] = append(own, reply.Header[sessionproto.NoticeHeader]...)
	}
}

// join carries a session until both sides or ctx have ended it.
func join(ctx context.Context, w http.ResponseWriter, reply *http.Response, daemon *net.UnixConn, in *bufio.Reader) error {
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer client.Close()
	defer context.AfterFunc(ctx, func() {
		client.Close()
		daemon.Close()
	})()
	head := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	keepNotices(w, reply)
	_ = reply.Header.Write(head) // a buffer takes all
	head.WriteString("\r\n")
	early, _ := in.Peek(in.Buffered())
	head.Write(early)
	if _, err := head.WriteTo(client); err != nil {
		return nil // there is nobody left to tell
	}
	// Only a Unix socket tells a client that has gone from one that has ended its input.
	if local, ok := client.(*net.UnixConn); ok {
		streams.Join(local, daemon)
	} else {
		streams.Join(daemon, client.(streams.Stream))
	}
	return nil
}
