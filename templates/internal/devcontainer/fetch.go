package devcontainer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/hostnet"
	"sbx/templates/internal/registry"
)

const (
	featureLayer = "application/vnd.devcontainers.layer.v1+tar"

	maxDownload   = 32 * units.MiB
	downloadLimit = 5 * time.Minute
	// checkLimit is how long a registry may take to say whether a cached feature is current.
	checkLimit = 5 * time.Second

	downloadFormat = 1
)

// A fetcher downloads features. It keeps the last of each name, so that a
// create works while the registry does not.
type fetcher struct{ cache string }

// A download is a feature's archive. Its digest is that of the manifest, if it is from a registry.
type download struct {
	Digest  string `json:"digest"`
	Archive []byte `json:"archive"`
}

// fetch unpacks a feature into dir, and gives its digest. That must be pinned, unless pinned is empty.
func (f fetcher) fetch(ctx context.Context, id, pinned string, dir *directory) (digest string, err error) {
	file := filepath.Join(f.cache, fmt.Sprintf("%x.json", sha256.Sum256([]byte(id+" "+pinned))))
	var kept download
	if durable.ReadRecord(file, downloadFormat, &kept) != nil {
		kept = download{}
	}
	got := kept
	if kept.Digest == "" || pinned == "" && !strings.HasSuffix(id, "@"+kept.Digest) {
		got, err = downloadFeature(ctx, id, pinned, kept)
	}
	if problem.Is(err, problem.Unavailable) && kept.Digest != "" && ctx.Err() == nil {
		progress.Notice(ctx, "using the copy of %s that was downloaded earlier: %v", id, err)
		got, err = kept, nil
	}
	if err != nil {
		return "", err
	}
	if pinned != "" && got.Digest != pinned {
		return "", problem.New(problem.Invalid, "its digest is %s, and the lock file has %.80s", got.Digest, pinned).Next("update devcontainer-lock.json if the change is expected")
	}
	if err := dir.unpack(bytes.NewReader(got.Archive)); err != nil {
		return "", err
	}
	if got.Digest != kept.Digest {
		if err := errors.Join(os.MkdirAll(f.cache, 0o700), durable.WriteRecord(file, downloadFormat, got)); err != nil {
			progress.Notice(ctx, "%s could not be kept in the cache: %v", id, err)
		}
	}
	return got.Digest, nil
}

func downloadFeature(ctx context.Context, id, pinned string, kept download) (download, error) {
	progress.Step(ctx, "Looking up the feature %s", id)
	ctx, cancel := timeouts.Within(ctx, downloadLimit)
	defer cancel()
	if isArchive(id) {
		return fromAddress(ctx, id)
	}
	if repository, _ := resource(id); pinned != "" {
		id = repository + "@" + pinned
	}
	ref, err := registry.Parse(strings.ToLower(id))
	if err != nil {
		return download{}, err
	}
	if kept.Digest != "" {
		brief, cancel := timeouts.Within(ctx, checkLimit)
		defer cancel()
		head, err := remote.Head(ref, registry.Options(brief)...)
		if err := registry.Explain(ref, err); problem.Is(err, problem.Unavailable) || err == nil && head.Digest.String() == kept.Digest {
			return kept, err
		}
	}
	return fromRegistry(ctx, ref)
}

func fromRegistry(ctx context.Context, ref name.Reference) (download, error) {
	puller, err := remote.NewPuller(registry.Options(ctx)...)
	if err != nil {
		return download{}, err
	}
	found, err := puller.Get(ctx, ref)
	if err != nil {
		return download{}, registry.Explain(ref, err)
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(found.Manifest))
	if err != nil || len(manifest.Layers) == 0 || manifest.Layers[0].MediaType != featureLayer {
		return download{}, problem.New(problem.Invalid, "it is not a dev container feature").Next("check its name; an image goes under \"image\"")
	}
	layer, err := puller.Layer(ctx, ref.Context().Digest(manifest.Layers[0].Digest.String()))
	var blob io.ReadCloser
	if err == nil {
		blob, err = layer.Compressed() // which checks the digest at the end
	}
	if err != nil {
		return download{}, registry.Explain(ref, err)
	}
	defer blob.Close()
	archive, err := readArchive(blob)
	return download{found.Digest.String(), archive}, err
}

func fromAddress(ctx context.Context, address string) (download, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return download{}, problem.New(problem.Invalid, "it is not an address").Next("check its spelling")
	}
	var host hostnet.Host
	route, dial := host.Proxies().Reach(ctx, net.Dialer{})
	client := http.Client{Transport: &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) {
			if r.URL.Scheme != "https" {
				return nil, errors.New("it redirects to an address without https")
			}
			return route(r)
		},
		DialContext:     dial,
		TLSClientConfig: &tls.Config{RootCAs: host.Roots()}, DisableKeepAlives: true,
		TLSHandshakeTimeout: timeouts.Scale(30 * time.Second), ResponseHeaderTimeout: timeouts.Scale(time.Minute),
	}}
	response, err := client.Do(request)
	if refusal := registry.Forbidden("the archive", err); refusal != nil {
		return download{}, refusal
	} else if err != nil {
		return download{}, problem.New(problem.Unavailable, "cannot download it: %.300v", errors.Unwrap(err)).Next("check the address, the network and the proxy")
	}
	defer response.Body.Close()
	if status := response.StatusCode; status != http.StatusOK {
		code := problem.NotFound
		if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
			code = problem.Unavailable
		}
		return download{}, problem.New(code, "its server answers %d %s", status, http.StatusText(status)).Next("check the address")
	}
	archive, err := readArchive(response.Body)
	return download{fmt.Sprintf("sha256:%x", sha256.Sum256(archive)), archive}, err
}

func readArchive(r io.Reader) ([]byte, error) {
	archive, err := io.ReadAll(io.LimitReader(r, maxDownload+1))
	if err != nil {
		return nil, problem.New(problem.Unavailable, "its download is damaged or cut short: %.300v", err).Next("try again")
	}
	if int64(len(archive)) > maxDownload {
		return nil, problem.New(problem.Invalid, "its archive is over the limit of %s", units.FormatSize(maxDownload)).Next("have install.sh download what is large")
	}
	return archive, nil
}
