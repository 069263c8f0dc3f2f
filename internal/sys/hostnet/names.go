package hostnet

import (
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
)

// Resolvers is what resolv.conf says.
type Resolvers struct {
	Servers []netip.AddrPort
	Search  []string
	Dots    int  // ndots
	TCP     bool // use-vc
}

// Resolvers reads resolv.conf, with the C library's defaults and limits.
func (h Host) Resolvers() Resolvers {
	r := Resolvers{Dots: 1}
	eachLine(h.path("/etc/resolv.conf"), func(keyword string, values []string) {
		switch keyword {
		case "nameserver":
			if addr, err := netip.ParseAddr(values[0]); err == nil && len(r.Servers) < 3 {
				r.Servers = append(r.Servers, netip.AddrPortFrom(addr, 53))
			}
		case "search", "domain":
			r.Search = nil
			for _, domain := range values {
				if domain != "." {
					r.Search = append(r.Search, domain)
				}
			}
		case "options":
			for _, option := range values {
				r.TCP = r.TCP || option == "use-vc"
				if value, found := strings.CutPrefix(option, "ndots:"); found {
					if dots, err := strconv.Atoi(value); err == nil {
						r.Dots = min(max(dots, 0), 15)
					}
				}
			}
		}
	})
	if len(r.Servers) == 0 {
		r.Servers = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:53")}
	}
	return r
}

// Hosts follows the IPv4 entries of the hosts file as it changes. Its names
// are in lower case and end in a dot.
type Hosts struct {
	path string

	mu    sync.Mutex
	read  os.FileInfo
	addrs map[string][]netip.Addr
	names map[netip.Addr]string
}

// Hosts reads nothing until the first question.
func (h Host) Hosts() *Hosts { return &Hosts{path: h.path("/etc/hosts")} }

// Addrs gives the addresses of a name.
func (h *Hosts) Addrs(name string) []netip.Addr {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.refresh()
	return h.addrs[strings.ToLower(name)]
}

// Name gives the first name of an address, or "".
func (h *Hosts) Name(addr netip.Addr) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.refresh()
	return h.names[addr]
}

func (h *Hosts) refresh() {
	now, err := os.Stat(h.path)
	if err == nil && os.SameFile(now, h.read) && now.ModTime().Equal(h.read.ModTime()) && now.Size() == h.read.Size() {
		return
	}
	h.read, h.addrs, h.names = now, map[string][]netip.Addr{}, map[netip.Addr]string{}
	eachLine(h.path, func(first string, names []string) {
		addr, err := netip.ParseAddr(first)
		if err != nil || !addr.Is4() {
			return
		}
		for _, name := range names {
			name = strings.ToLower(strings.TrimSuffix(name, ".")) + "."
			h.addrs[name] = append(h.addrs[name], addr)
			if h.names[addr] == "" {
				h.names[addr] = name
			}
		}
	})
}
