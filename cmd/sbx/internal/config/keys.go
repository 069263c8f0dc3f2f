package config

import (
	"cmp"
	"slices"
	"strconv"

	"sbx/internal/base/problem"
)

// The settings that are not flags of create.
const (
	// SSHListen and APIListen are the TCP addresses on which the daemon serves.
	SSHListen = "ssh-listen"
	APIListen = "api-listen"
	// APICert and APIKey name the PEM files for TLS.
	APICert = "api-cert"
	APIKey  = "api-key"
	// PreviewDomain is the name below which the previews on that address have theirs.
	PreviewDomain = "preview-domain"
	// E2BListen is the TCP address of the E2B API, E2BDomain the name below which sandboxes have theirs, and the others its PEM files.
	E2BListen = "e2b-listen"
	E2BDomain = "e2b-domain"
	E2BCert   = "e2b-cert"
	E2BKey    = "e2b-key"
	// E2BHostRegistries lets its builds start from a registry on the host itself.
	E2BHostRegistries = "e2b-host-registries"
	// Store is the usual place in S3 for exports, offloads and backups.
	Store = "store"
	// Editor is what `sbx open` starts.
	Editor = "editor"
	// Host is the machine that the CLI works on, if not this one.
	Host = "host"
	// TenantSources names the hosts at private addresses from which tenants may have repositories and images fetched.
	TenantSources = "tenant-sources"

	pool = "pool"
)

// Tool is the one setting that is a list, and a flag that may be repeated.
const Tool = "tool"

// AllKeys lists every setting that the config file takes.
func AllKeys() []string {
	// The command line reads these apart from Keys, because they depend on other flags.
	containment := []string{"egress", "bandwidth", "max-connections", "audit-keep"}
	return slices.Concat(Keys(), containment, []string{Tool, SSHListen, APIListen, APICert, APIKey, PreviewDomain, E2BListen, E2BDomain, E2BCert, E2BKey, E2BHostRegistries, Store, Editor, Host, TenantSources, pool})
}

// PoolSize is how many guests the daemon keeps ready. After an error it is 0.
func (c Config) PoolSize() (int, error) {
	const usual, most = "2", 16
	value, source := c.Lookup(pool)
	if value == "off" || value == "false" {
		return 0, nil
	}
	size, err := strconv.Atoi(cmp.Or(value, usual))
	if err != nil || size < 0 || size > most {
		return 0, problem.New(problem.Invalid, "%s: %q is not the size of a pool", source, value).Next("write a number from 0 to %d", most)
	}
	return size, nil
}
