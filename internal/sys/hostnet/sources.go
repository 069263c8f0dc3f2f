package hostnet

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// bundleVariables name files of certificates.
var bundleVariables = []string{"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"}

// pathVariables name the files and directories that settings come from.
var pathVariables = append([]string{"APT_CONFIG", "SSL_CERT_DIR"}, bundleVariables...)

// Environ is the part of this process's environment that a [Host] and Go's own networking read.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(pathVariables, name) && !slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy", "no_proxy"}, strings.ToLower(name))
	})
}

// Paths lists the files and directories that they read. The settings are replaced
// by renames as the host changes networks, so it has their directories.
func Paths() []string {
	paths := []string{
		"/etc", "/run/systemd/resolve", "/run/NetworkManager", "/run/resolvconf", "/nix/store",
		"/usr/share/ca-certificates", "/usr/local/share/ca-certificates", "/usr/share/pki", "/var/lib/ca-certificates",
	}
	for _, link := range []string{"/etc/resolv.conf", "/etc/hosts"} {
		if target, err := filepath.EvalSymlinks(link); err == nil {
			if dir := filepath.Dir(target); strings.Count(dir, "/") > 1 {
				target = dir
			}
			paths = append(paths, target)
		}
	}
	for _, name := range pathVariables {
		paths = append(paths, filepath.SplitList(strings.TrimSpace(os.Getenv(name)))...)
	}
	return paths
}
