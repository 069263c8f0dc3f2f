package remote

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/pktline"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/transport"
)

// A stream speaks to git-upload-pack over a socket or a pair of pipes. go-git's
// own transports for these cannot be cancelled while they connect.
type stream struct {
	in  *bufio.Reader
	out io.Writer
	// end closes the stream and gives what the other side wrote to its standard error.
	end func() string
}

func (s *stream) AdvertisedReferencesContext(context.Context) (*packp.AdvRefs, error) {
	refs := packp.NewAdvRefs()
	return refs, refs.Decode(io.LimitReader(s.in, maxAdvertisement))
}

func (s *stream) UploadPack(_ context.Context, request *packp.UploadPackRequest) (*packp.UploadPackResponse, error) {
	var message bytes.Buffer
	if err := request.UploadRequest.Encode(&message); err != nil {
		return nil, err
	}
	if err := pktline.NewEncoder(&message).EncodeString("done\n"); err != nil {
		return nil, err
	}
	if _, err := message.WriteTo(s.out); err != nil {
		return nil, err
	}
	response := packp.NewUploadPackResponse(request)
	return response, response.Decode(io.NopCloser(s.in))
}

func (s *stream) Close() error {
	s.end()
	return nil
}

func (r *Remote) startDaemon() error {
	a := r.Address
	target := net.JoinHostPort(a.Host, cmp.Or(a.Port, "9418"))
	conn, err := new(net.Dialer).DialContext(r.ctx, "tcp", target)
	if err != nil {
		return err
	}
	context.AfterFunc(r.ctx, func() { conn.Close() })
	r.session = &stream{in: bufio.NewReader(watched{conn, r}), out: conn, end: func() string {
		conn.Close()
		return ""
	}}
	request := packp.GitProtoRequest{
		RequestCommand: transport.UploadPackServiceName,
		Pathname:       a.Path,
		Host:           strings.TrimSuffix(target, ":9418"),
	}
	return request.Encode(conn)
}
