package e2b

import "time"

// IdleTimeout is longer than the SDKs keep a connection, so that none is closed under a request.
const IdleTimeout = 11 * time.Minute

// LoopbackDomain is for a server that has none. It has two labels because few clients accept a certificate for *.localhost.
const LoopbackDomain = "sbx.localhost"

// PlainTemplate is what sbx calls the template of a plain sandbox.
const PlainTemplate = baseTemplate

// An Address is where the SDKs reach the API.
type Address struct {
	// URL is the API's, and Domain has the port too unless that is 443.
	URL, Domain string
	// ByName says that every name below the domain is known to lead there.
	ByName bool
}

// Variables are all given each time, so that none is left from another server.
func (a Address) Variables(key string) map[string]string {
	env := map[string]string{"E2B_API_KEY": key, "E2B_DOMAIN": a.Domain, "E2B_API_URL": a.URL, "E2B_SANDBOX_URL": a.URL, "E2B_VOLUME_API_URL": a.URL}
	if a.ByName {
		env["E2B_SANDBOX_URL"] = ""
	}
	return env
}
