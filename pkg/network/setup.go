package network

import (
	"encoding/pem"
	"fmt"
	"slices"
	"strings"

	"sbx/internal/base/link"
	"sbx/internal/base/problem"
	"sbx/internal/sys/hostnet"
)

const (
	guestResolvConf = "/etc/resolv.conf"
	guestAptProxy   = "/etc/apt/apt.conf.d/90sbx-proxy"
	guestCABundle   = "/etc/ssl/certs/ca-certificates.crt"

	// maxCACerts is several times the size of all public roots together.
	maxCACerts = 1 << 20
)

// Setup is what a guest needs in order to use its network. It holds no
// credential and no address of the host.
type Setup struct {
	// Env is a list of NAME=VALUE for every command.
	Env []string
	// Files maps absolute paths to contents. The set of paths never changes: a
	// file with nothing to say is empty, so that it replaces an older one.
	Files map[string][]byte
	// CACerts is the host's private certificate authorities, as PEM. Env counts
	// on their being added to /etc/ssl/certs/ca-certificates.crt.
	CACerts []byte
}

// GuestSetup reads the host's present settings. The result is to be applied at
// each boot, resume and fork, since the host may have moved to another network.
// It has the placeholders of the policy's secrets, and the authority for their
// hosts after the given ones, which are PEM.
func (p *Policy) GuestSetup(authorities []byte) (Setup, error) {
	return p.guestSetup(hostnet.Host{}, authorities)
}

func (p *Policy) guestSetup(host hostnet.Host, authorities []byte) (Setup, error) {
	proxies := host.Proxies()
	setup := Setup{
		Env: proxyEnv(proxies),
		Files: map[string][]byte{
			guestResolvConf: resolvConf(host.Resolvers()),
			guestAptProxy:   aptConf(proxies, host.AptProxies()),
		},
		CACerts: slices.Clip(authorities),
	}
	if len(setup.CACerts) > maxCACerts {
		return Setup{}, problem.New(problem.Invalid, "the host's private certificate authorities take %d bytes, and the limit is %d", len(setup.CACerts), maxCACerts).
			Next("remove what is not needed from the files that SSL_CERT_FILE and its like name")
	}
	for _, secret := range p.secrets.List {
		setup.Env = append(setup.Env, secret.Name+"="+secret.Placeholder)
	}
	if len(p.secrets.List) > 0 {
		setup.CACerts = append(setup.CACerts, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.secrets.Authority.Leaf.Raw})...)
	}
	if len(setup.CACerts) > 0 {
		// These serve programs that bring their own roots and ignore the system's.
		for _, name := range []string{"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE"} {
			setup.Env = append(setup.Env, name+"="+guestCABundle)
		}
	}
	return setup, nil
}

func resolvConf(host hostnet.Resolvers) []byte {
	conf := fmt.Appendf(nil, "nameserver %s\n", link.GatewayIP)
	if len(host.Search) > 0 {
		conf = fmt.Appendf(conf, "search %s\n", strings.Join(host.Search, " "))
	}
	return fmt.Appendf(conf, "options edns0 ndots:%d\n", host.Dots)
}

func proxyEnv(host hostnet.Proxies) (env []string) {
	set := func(name, value string) { env = append(env, name+"="+value, strings.ToUpper(name)+"="+value) }
	if host.HTTP != "" {
		set("http_proxy", gatewayURL(proxyPort))
	}
	if host.HTTPS != "" {
		set("https_proxy", gatewayURL(proxyPort))
	}
	if env == nil {
		return nil
	}
	except := "localhost,127.0.0.1,::1," + link.GuestIP.String() + "," + link.GatewayIP.String()
	if host.Except == "*" { // which counts only when it stands alone
		except = "*"
	} else if host.Except != "" {
		except += "," + host.Except
	}
	set("no_proxy", except)
	return append(env, "NODE_USE_ENV_PROXY=1")
}

// aptConf is needed even where the variables would do, because sudo drops them.
func aptConf(env hostnet.Proxies, apt hostnet.AptProxies) []byte {
	conf := []byte{}
	if env.HTTP == "" && env.HTTPS == "" && !apt.Any() {
		return conf
	}
	for _, scheme := range []string{"http", "https"} {
		conf = fmt.Appendf(conf, "Acquire::%s::Proxy %q;\n", scheme, gatewayURL(aptProxyPort))
		for _, own := range []string{"localhost", "127.0.0.1"} {
			conf = fmt.Appendf(conf, "Acquire::%s::Proxy::%s \"DIRECT\";\n", scheme, own)
		}
	}
	return conf
}

func gatewayURL(port int) string { return fmt.Sprintf("http://%s:%d", link.GatewayIP, port) }
