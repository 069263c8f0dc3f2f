package firecracker

import (
	"context"
	"net"
	"net/http"
	"os"

	"sbx/internal/base/link"
	"sbx/pkg/driver/internal/jail"
)

const apiSocket = "api.sock"

// A vmm is a Firecracker process. Its RoundTrip reaches the API.
type vmm interface {
	http.RoundTripper
	Link() link.Link
	// Create makes a file in the process's root.
	Create(name string) (*os.File, error)
	// FUSE is the device of the directory that is to be served, if there is one.
	FUSE() *os.File
	Kill()
	Done() <-chan struct{}
}

type jailed struct {
	*jail.Jail
	*http.Transport
}

func (j jailed) FUSE() *os.File { return j.Jail.FUSE }

func startVMM(ctx context.Context, spec jail.Spec) (vmm, error) {
	j, err := jail.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	return jailed{j, &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return j.Connect(ctx, apiSocket) },
		DisableCompression:     true,
		MaxResponseHeaderBytes: 4 << 10,
	}}, nil
}
