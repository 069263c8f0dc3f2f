package lfs

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"sbx/gitsync/internal/remote"
	"sbx/internal/base/problem"
	"sbx/internal/base/tenancy"
	"sbx/internal/sys/hostnet"
)

// stallLimit is how long a connection may carry nothing.
const stallLimit = 2 * time.Minute

// A statusError is an HTTP failure without its body, in which a server may quote the request.
type statusError int

func (e statusError) Error() string {
	return fmt.Sprintf("the server answered %d %s", int(e), http.StatusText(int(e)))
}

func site(u *url.URL) string {
	usual := map[string]string{"http": "80", "https": "443"}
	return u.Scheme + "://" + net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), usual[u.Scheme]))
}

func sameSite(a, b string) bool {
	first, err := url.Parse(a)
	second, secondErr := url.Parse(b)
	return err == nil && secondErr == nil && site(first) == site(second)
}

// A guard sends each request, redirects too, only where the repository's server may point.
type guard struct {
	client          *Client
	trusted, others *http.Transport
}

func (c *Client) newHTTP(ctx context.Context) *http.Client {
	settings := hostnet.Host{Env: c.remote.Git().Environment()}
	transport := func(proxy func(*http.Request) (*url.URL, error), dial func(context.Context, string, string) (net.Conn, error)) *http.Transport {
		t := &http.Transport{Proxy: proxy, TLSClientConfig: &tls.Config{RootCAs: settings.Roots()}, MaxIdleConnsPerHost: 8}
		t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			return impatient{conn}, err
		}
		context.AfterFunc(ctx, t.CloseIdleConnections)
		return t
	}
	dialer := &net.Dialer{Timeout: stallLimit}
	usualProxy := func(r *http.Request) (*url.URL, error) { return settings.Proxies().Route(r.URL) }
	checked := func(ctx context.Context, network, address string) (conn net.Conn, _ error) {
		host, port, _ := net.SplitHostPort(address)
		addrs, err := remote.Locate(ctx, host)
		for _, addr := range addrs {
			if conn, err = dialer.DialContext(ctx, network, net.JoinHostPort(addr.String(), port)); err == nil {
				break
			}
		}
		return conn, err
	}
	return &http.Client{Transport: guard{c, transport(usualProxy, dialer.DialContext), transport(nil, checked)}}
}

func (g guard) RoundTrip(request *http.Request) (*http.Response, error) {
	// net/http would pass credentials on to another port or a subdomain.
	if from := request.Response; from != nil {
		for from.Request.Response != nil {
			from = from.Request.Response
		}
		if site(from.Request.URL) != site(request.URL) {
			request = request.Clone(request.Context())
			request.Header = http.Header{}
		}
	}
	r := g.client.remote
	// A server that the user named may send its clients to another of its own ports.
	named := !r.Stranger && tenancy.Name() == ""
	if named && !g.client.explicit && strings.EqualFold(request.URL.Hostname(), r.Address.Host) || named && site(request.URL) == remote.Site(r.Address) {
		return g.trusted.RoundTrip(request)
	}
	switch proxy, _, err := remote.Route(request.Context(), r.Git(), request.URL); {
	case err != nil:
		return nil, err
	case proxy != nil:
		return g.trusted.RoundTrip(request)
	}
	return g.others.RoundTrip(request)
}

type impatient struct{ net.Conn }

func (c impatient) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit)) // the read tells of a closed connection
	return c.Conn.Read(p)
}

func (c impatient) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit)) // likewise
	return c.Conn.Write(p)
}

// do makes a request. Its errors leave out the address, which may hold a token.
func (c *Client) do(ctx context.Context, method string, action Action, body io.Reader, size int64, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, method, action.Href, body)
	if err != nil {
		return problem.New(problem.Unavailable, "the server gave an address that cannot be used")
	}
	if request.ContentLength = size; method == http.MethodPost {
		request.Header = http.Header{"Accept": {MediaType}, "Content-Type": {MediaType}}
	}
	for name, value := range action.Header {
		request.Header.Set(name, value)
	}
	response, err := c.http.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return problem.New(problem.Unavailable, "%w", failed.Err)
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return problem.New(problem.Unavailable, "%w", statusError(response.StatusCode))
	}
	if read == nil {
		return nil
	}
	return read(response.Body)
}
