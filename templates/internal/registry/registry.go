// Package registry is how sbx reaches OCI registries: with Docker's
// credentials, and through the host's proxy and certificate authorities.
package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"sbx/internal/base/problem"
	"sbx/internal/base/tenancy"
	"sbx/internal/base/termtext"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/version"
	"sbx/internal/sys/hostnet"
)

// Parse reads a reference such as debian:bookworm. It never names a file.
func Parse(text string) (name.Reference, error) {
	ref, err := name.ParseReference(text)
	if err == nil && !strings.HasPrefix(text, ".") && !strings.HasPrefix(text, "/") {
		return ref, nil
	}
	// An address pasted with its password must not be shown.
	if login, rest, ok := strings.Cut(text, "@"); ok && strings.Contains(login, ":") && strings.Contains(rest, "/") {
		text = "...@" + rest
	}
	return nil, problem.New(problem.Invalid, "%.200q is not a reference to a registry", text).
		Next("write [HOST[:PORT]/]NAME[:TAG][@sha256:DIGEST], in lower case and with no https://")
}

// Options are for every call of package remote. They choose this host's platform.
func Options(ctx context.Context) []remote.Option {
	var host hostnet.Host
	route, dial := host.Proxies().Reach(ctx, net.Dialer{Timeout: timeouts.Scale(15 * time.Second)})
	return []remote.Option{
		remote.WithContext(ctx),
		remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}),
		remote.WithUserAgent("sbx/" + version.String()),
		remote.WithTransport(&http.Transport{
			Proxy: route,
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := dial(ctx, network, address)
				if err != nil {
					return nil, err
				}
				return watchedConn{conn}, nil
			},
			TLSClientConfig: &tls.Config{RootCAs: host.Roots()},
			IdleConnTimeout: 10 * time.Second,
		}),
	}
}

// A watchedConn fails when its server has been silent for a minute, however
// long the whole download takes.
type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(timeouts.Scale(time.Minute))) // a closed connection fails the read too
	return c.Conn.Read(p)
}

// Forbidden gives a problem if err says that what an untrusted repository named leads to the host, and otherwise nil.
func Forbidden(what string, err error) error {
	// Package remote keeps only the text of some errors.
	if err == nil || !strings.Contains(err.Error(), hostnet.Forbidden) {
		return nil
	}
	if tenancy.Name() != "" {
		return hostnet.RefuseTenant("the server of " + what)
	}
	return problem.New(problem.Invalid, "the server of %.200s %s", what, hostnet.Forbidden).Next("if you trust the repository, add --trust")
}

// Explain turns an error of package remote about ref into a problem. Its code
// is [problem.Unavailable] only if the registry gave no verdict on the request.
func Explain(ref name.Reference, err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if refusal := Forbidden(ref.String(), err); refusal != nil {
		return refusal
	}
	host := ref.Context().RegistryStr()
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		switch refusal.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			return problem.New(problem.NotFound, "%s denies access to %s: the credentials are missing or wrong, or there is no such repository", host, ref).
				Next("check the name, and log in with `docker login %s` or an entry in ~/.docker/config.json", host)
		case http.StatusNotFound:
			return problem.New(problem.NotFound, "%s was not found in its registry", ref).Next("check its name and its tag")
		case http.StatusTooManyRequests:
			return problem.New(problem.Unavailable, "%s limits how much may be pulled", host).Next("wait, or log in with `docker login %s`", host)
		}
		return problem.New(problem.Unavailable, "%s answers %d %s for %s", host, refusal.StatusCode, http.StatusText(refusal.StatusCode), ref).Next("try again later")
	}
	// The address of a download may hold a signature.
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	cause := termtext.Line(err.Error())
	switch {
	case strings.Contains(cause, "no child with platform"):
		return problem.New(problem.Invalid, "%s is not made for linux/%s", ref, runtime.GOARCH).Next("choose a tag that is")
	case strings.Contains(cause, "config.json"), strings.Contains(cause, "getting credentials"):
		return problem.New(problem.Invalid, "Docker's credentials for %s cannot be read: %.300s", host, cause).
			Next("mend ~/.docker/config.json, or put its credential helper on the PATH and run `sbx daemon stop`")
	case strings.Contains(cause, "x509:"):
		return problem.New(problem.Unavailable, "cannot trust %s: %.300s", host, cause).
			Next("set SSL_CERT_FILE to the certificate of its authority, and run `sbx daemon stop`")
	}
	return problem.New(problem.Unavailable, "cannot get %s from its registry: %.300s", ref, cause).Next("check the name, the network and the proxy")
}
