package hostnet

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unicode"

	"sbx/internal/base/problem"
	"sbx/internal/base/tenancy"
)

// Forbidden ends the message of each refusal by [Locate].
const Forbidden = "is the host itself or a link-local address, which a repository may not name"

type strangerKey struct{}

// ForStranger says whether the addresses that are fetched under ctx were chosen by an untrusted repository.
func ForStranger(ctx context.Context, stranger bool) context.Context {
	return context.WithValue(ctx, strangerKey{}, stranger)
}

// Reach gives the Proxy and the DialContext of an [http.Transport]. For a
// stranger they refuse what [Locate] does, after a redirect too. A tenant is always one.
func (p Proxies) Reach(ctx context.Context, dialer net.Dialer) (func(*http.Request) (*url.URL, error), func(context.Context, string, string) (net.Conn, error)) {
	if stranger, _ := ctx.Value(strangerKey{}).(bool); !stranger && tenancy.Name() == "" {
		return func(r *http.Request) (*url.URL, error) { return p.Route(r.URL) }, dialer.DialContext
	}
	var proxies sync.Map // they are the user's choice, and may be on the host
	route := func(r *http.Request) (*url.URL, error) {
		// Behind a proxy, outside names often resolve only there.
		if _, err := Locate(r.Context(), r.URL.Hostname()); err != nil && !problem.Is(err, problem.Unavailable) {
			return nil, err
		}
		via, err := p.Route(r.URL)
		if via != nil {
			proxies.Store(via.Host, true)
		}
		return via, err
	}
	// The dialer's own look-up could give another answer.
	checked := dialer
	checked.ControlContext = func(ctx context.Context, _, address string, _ syscall.RawConn) error {
		host, _, err := net.SplitHostPort(address)
		if err == nil {
			_, err = Locate(ctx, host)
		}
		return err
	}
	return route, func(ctx context.Context, network, address string) (net.Conn, error) {
		host, _, _ := net.SplitHostPort(address)
		if _, isProxy := proxies.Load(address); isProxy || tenancy.Opens(host) {
			return dialer.DialContext(ctx, network, address)
		}
		return checked.DialContext(ctx, network, address)
	}
}

// Locate resolves a name, and refuses one that leads to the host or to its cloud's services.
// For a tenant it refuses private networks too, and nothing that the operator has opened.
func Locate(ctx context.Context, host string) ([]netip.Addr, error) {
	own, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	return locate(host, own, func() ([]netip.Addr, error) { return net.DefaultResolver.LookupNetIP(ctx, "ip", host) })
}

func locate(host string, own []net.Addr, lookUp func() ([]netip.Addr, error)) ([]netip.Addr, error) {
	refused := problem.New(problem.Invalid, "%.200q %s", host, Forbidden)
	// curl takes 0x7f.1 for an address, and any name under localhost for the loopback.
	labels := strings.Split(strings.TrimSuffix(strings.ToLower(host), "."), ".")
	if _, err := netip.ParseAddr(host); err != nil && !tenancy.Opens(host) {
		last := labels[len(labels)-1]
		if last == "" || last == "localhost" || last[0] <= '9' || strings.ContainsFunc(host, func(r rune) bool { return r > unicode.MaxASCII || r == '%' }) {
			return nil, refused
		}
	}
	addrs, err := lookUp()
	if err != nil {
		return nil, problem.New(problem.Unavailable, "cannot reach %.200q: its name does not resolve", host).Next("check the network and the proxy settings")
	}
	metadata := []string{"100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254"}
	for i, addr := range addrs {
		addr = addr.Unmap().WithZone("")
		addrs[i] = addr
		if tenancy.Opens(host) {
			continue
		}
		if tenancy.Name() != "" && isInternal(addr) {
			return nil, refused
		}
		isOwn := slices.ContainsFunc(own, func(a net.Addr) bool { return strings.HasPrefix(a.String(), addr.String()+"/") })
		if !addr.IsGlobalUnicast() || addr.Is4() && addr.As4()[0] == 0 || isOwn || slices.Contains(metadata, addr.String()) {
			return nil, refused
		}
	}
	return addrs, nil
}
