package remote

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/url"

	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
	"github.com/go-git/go-git/v5/utils/ioutil"
)

func (r *Remote) startHTTP() error {
	// The credentials stay out of the endpoint, which errors quote.
	endpoint, err := transport.NewEndpoint(r.Address.Public)
	if err != nil {
		return err
	}
	var auth transport.AuthMethod
	if r.Address.User != "" || r.Address.Password != "" {
		auth = &githttp.BasicAuth{Username: r.Address.User, Password: r.Address.Password}
	}
	proxies := r.options.Host.Proxies()
	base := &http.Transport{
		Proxy:           func(request *http.Request) (*url.URL, error) { return proxies.Route(request.URL) },
		TLSClientConfig: &tls.Config{RootCAs: r.options.Host.Roots()},
	}
	inner, err := githttp.NewClient(&http.Client{Transport: roundTripper{base, r}}).NewUploadPackSession(endpoint, auth)
	if err == nil {
		r.session = httpSession{inner, base}
	}
	return err
}

type httpSession struct {
	session
	transport *http.Transport
}

func (s httpSession) Close() error {
	s.transport.CloseIdleConnections()
	return s.session.Close()
}

// A statusError is an HTTP failure without its body, in which a server may
// quote the request.
type statusError int

func (e statusError) Error() string { return http.StatusText(int(e)) }

type roundTripper struct {
	base   http.RoundTripper
	remote *Remote
}

func (t roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.base.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusBadRequest {
		response.Body.Close()
		return nil, statusError(response.StatusCode)
	}
	var body io.Reader = watched{response.Body, t.remote}
	if request.Method == http.MethodGet {
		body = io.LimitReader(body, maxAdvertisement)
	}
	response.Body = ioutil.NewReadCloser(body, response.Body)
	return response, nil
}
