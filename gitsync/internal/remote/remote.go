// Package remote asks a repository, wherever it is, for its refs and a pack.
// Its errors are problems that hold no credential.
package remote

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"
	"github.com/go-git/go-git/v5/plumbing/transport"

	"sbx/gitsync/internal/address"
	"sbx/internal/hostnet"
)

// maxAdvertisement has room for a million refs.
const maxAdvertisement = 128 << 20

// ErrNoSuchObject says that the server will not send an object that it did not advertise.
var ErrNoSuchObject = errors.New("the repository has no such object")

var errStalled = errors.New("the server stalled")

// Options say how to reach repositories.
type Options struct {
	Host hostnet.Host
	// Patience is how long a server may send nothing.
	Patience time.Duration
}

// A session is the part of [transport.UploadPackSession] that a clone needs.
type session interface {
	AdvertisedReferencesContext(context.Context) (*packp.AdvRefs, error)
	UploadPack(context.Context, *packp.UploadPackRequest) (*packp.UploadPackResponse, error)
	io.Closer
}

// A Remote is a conversation with a repository, good for one [Remote.Fetch].
type Remote struct {
	// Address is the reading of the address that led to a repository.
	Address address.Address
	// Refs is what the repository advertised; it has no refs if that is empty.
	Refs *packp.AdvRefs

	options  Options
	session  session
	ctx      context.Context
	cancel   context.CancelCauseFunc
	watchdog *time.Timer
}

// Open reads a repository's refs. The conversation ends with ctx.
func Open(ctx context.Context, a address.Address, options Options) (*Remote, error) {
	var first error
	for _, reading := range a.Readings() {
		r := &Remote{Address: reading, options: options}
		r.ctx, r.cancel = context.WithCancelCause(ctx)
		r.watchdog = time.AfterFunc(options.Patience, func() { r.cancel(errStalled) })
		err := r.open()
		if err == nil {
			return r, nil
		}
		if first == nil || ctx.Err() != nil {
			first = r.explain(err)
		}
		hopeless := r.ctx.Err() != nil || unreachable(err)
		r.Close()
		if hopeless {
			break
		}
	}
	return nil, first
}

func (r *Remote) open() (err error) {
	switch r.Address.Scheme {
	case "http", "https":
		err = r.startHTTP()
	case "git":
		err = r.startDaemon()
	case "ssh":
		err = r.startCommand(sshCommand(r.ctx, r.Address))
	default:
		err = r.startCommand(uploadPackCommand(r.ctx, r.Address.Path))
	}
	if err != nil {
		return err
	}
	r.Refs, err = r.session.AdvertisedReferencesContext(r.ctx)
	if errors.Is(err, transport.ErrEmptyRemoteRepository) || errors.Is(err, packp.ErrEmptyAdvRefs) {
		r.Refs, err = packp.NewAdvRefs(), nil
	}
	return err
}

// TakesAnyCommit reports whether wants may name commits that no ref points at.
func (r *Remote) TakesAnyCommit() bool {
	return r.Refs.Capabilities.Supports(capability.AllowReachableSHA1InWant)
}

// Fetch writes a self-contained pack of all that wants lead to.
func (r *Remote) Fetch(wants []plumbing.Hash, pack io.Writer) error {
	if err := r.fetch(wants, pack); err != nil {
		return r.explain(err)
	}
	return nil
}

func (r *Remote) fetch(wants []plumbing.Hash, pack io.Writer) error {
	transport.FilterUnsupportedCapabilities(r.Refs.Capabilities)
	request := packp.NewUploadPackRequestFromCapabilities(r.Refs.Capabilities)
	request.Wants = wants
	response, err := r.session.UploadPack(r.ctx, request)
	if err != nil {
		return err
	}
	defer response.Close()
	var data io.Reader = response
	if request.Capabilities.Supports(capability.Sideband64k) {
		data = sideband.NewDemuxer(sideband.Sideband64k, response)
	} else if request.Capabilities.Supports(capability.Sideband) {
		data = sideband.NewDemuxer(sideband.Sideband, response)
	}
	_, err = io.Copy(pack, data)
	return err
}

// Close ends the conversation and any process that it needed.
func (r *Remote) Close() {
	r.watchdog.Stop()
	r.cancel(nil)
	if r.session != nil {
		r.session.Close()
	}
}

// watched puts the watchdog back whenever something arrives.
type watched struct {
	io.Reader
	remote *Remote
}

func (w watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if n > 0 {
		w.remote.watchdog.Reset(w.remote.options.Patience)
	}
	return n, err
}
