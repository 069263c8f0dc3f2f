// Package hostnet reads how the host reaches the outside: its proxies, its
// resolvers and the certificate authorities that it trusts.
package hostnet

import (
	"cmp"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"sbx/internal/base/problem"
)

// A Host is where the settings come from. The zero value is this machine and
// this process.
type Host struct {
	// Root is put before the paths of the system's files.
	Root string
	// Env replaces the process's environment when it is not nil.
	Env map[string]string
}

func (h Host) getenv(name string) string {
	if h.Env != nil {
		return strings.TrimSpace(h.Env[name])
	}
	return strings.TrimSpace(os.Getenv(name))
}

func (h Host) path(name string) string { return filepath.Join(h.Root, name) }

// A Route names the proxy for an http or https URL, or nil to go direct. An
// error means that the proxy's setting cannot be used; it holds no credential.
type Route func(target *url.URL) (*url.URL, error)

// Proxies is what the proxy variables say.
type Proxies struct {
	// HTTP and HTTPS are as the user wrote them, credentials included.
	HTTP, HTTPS string
	// Except is the value of NO_PROXY.
	Except string
}

// Proxies reads the proxy variables. Lower case wins, as it does for curl.
func (h Host) Proxies() Proxies {
	get := func(name string) string { return cmp.Or(h.getenv(name), h.getenv(strings.ToUpper(name))) }
	all := get("all_proxy")
	return Proxies{
		HTTP:   cmp.Or(get("http_proxy"), all),
		HTTPS:  cmp.Or(get("https_proxy"), all),
		Except: strings.Join(strings.Fields(strings.ReplaceAll(get("no_proxy"), ",", " ")), ","),
	}
}

// Route is a [Route].
func (p Proxies) Route(target *url.URL) (*url.URL, error) {
	setting, name := p.HTTP, "http_proxy"
	if target.Scheme == "https" {
		setting, name = p.HTTPS, "https_proxy"
	}
	if setting == "" {
		return nil, nil
	}
	// httpproxy only judges the exceptions: it would take a setting that it
	// cannot parse for no proxy at all.
	judge := httpproxy.Config{HTTPProxy: "proxy", HTTPSProxy: "proxy", NoProxy: p.Except}
	if via, err := judge.ProxyFunc()(target); via == nil {
		return nil, err
	}
	return parseProxy(setting, name)
}

// parseProxy gives a URL that has a known scheme and a port.
func parseProxy(setting, name string) (*url.URL, error) {
	scheme, rest, found := strings.Cut(setting, "://")
	if !found {
		scheme, rest = "http", setting
	}
	// People leave characters such as # and @ in a password unescaped.
	var user *url.Userinfo
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		login, password, _ := strings.Cut(rest[:at], ":")
		user, rest = url.UserPassword(unescape(login), unescape(password)), rest[at+1:]
	}
	u, err := url.Parse(scheme + "://" + rest)
	if err == nil && u.Hostname() != "" {
		if u.Scheme == "socks" {
			u.Scheme = "socks5"
		}
		ports := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}
		if port, known := ports[u.Scheme]; known {
			return &url.URL{Scheme: u.Scheme, User: user, Host: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))}, nil
		}
	}
	return nil, problem.New(problem.Invalid, "the host's %s is not the address of an http, https or socks5 proxy", name).
		Next("write it as http://[USER:PASSWORD@]HOST:PORT")
}

func unescape(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}
