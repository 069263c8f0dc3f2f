// Package apt lets a private apt reach Debian's archive the way the host's own
// does, and reads what that apt prints.
package apt

import (
	"cmp"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/problem"
)

const (
	// Release is the Debian release of guests.
	Release = "bookworm"
	// Keyring is where a guest has the keys of the archive, and a host may.
	Keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

	hostEtc    = "/etc/apt"
	hostBundle = "/etc/ssl/certs/ca-certificates.crt"
)

// Settings are what an apt needs to reach the archive from this host.
type Settings struct {
	// Sources is a sources.list for the host's programs, and GuestSources one for a guest to keep. Neither holds a credential.
	Sources, GuestSources string
	// Config is an apt.conf, and Auth an auth.conf. Either may hold passwords.
	Config, Auth string
	// Env is the whole environment for the build's programs.
	Env []string
}

// CheckHost says what the host lacks to use the archive.
func CheckHost() error {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return problem.New(problem.Unavailable, "this host has no apt").
			Next("run `sbx create` once, which then builds in a workspace")
	}
	_, err := mirrorsOrDefault()
	return err
}

func mirrorsOrDefault() ([]mirror, error) {
	mirrors, err := hostMirrors()
	if err == nil && len(mirrors) == 0 {
		if mirrors = defaultMirrors(); len(mirrors) == 0 {
			err = problem.New(problem.Unavailable, "neither the host's apt sources nor its tools name a Debian mirror").
				Next("set %s to the address of one, or run `sudo apt-get install mmdebstrap`", mirrorVariable)
		}
	}
	return mirrors, err
}

func hostMirrors() ([]mirror, error) {
	mirrors, err := namedMirrors()
	if err == nil && len(mirrors) == 0 {
		mirrors = debianMirrors(readSources(hostEtc))
	}
	return mirrors, err
}

// GuestFiles are what the apt of a Debian guest needs to use the host's mirror:
// sources.list, auth.conf and authorities.pem. The first is empty if the host
// names no mirror. The host need not have apt.
func GuestFiles() (map[string][]byte, error) {
	mirrors, err := hostMirrors()
	sources, auth := render(mirrors, false, Keyring)
	// Debian's image trusts no authority until it has reached a mirror.
	var authorities []byte
	for _, file := range []string{os.Getenv("SSL_CERT_FILE"), hostBundle, "/etc/pki/tls/certs/ca-bundle.crt"} {
		data, _ := os.ReadFile(file)
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				authorities = append(authorities, pem.EncodeToMemory(block)...)
			}
		}
	}
	return map[string][]byte{"sources.list": []byte(sources), "auth.conf": []byte(auth + hostAuth()), "authorities.pem": authorities}, err
}

// FromHost works out the settings. It keeps files that they name in scratch.
func FromHost(ctx context.Context, scratch string) (Settings, error) {
	mirrors, err := mirrorsOrDefault()
	if err != nil {
		return Settings{}, err
	}
	keyring, err := writeKeyring(scratch)
	if err != nil {
		return Settings{}, err
	}
	dump, err := exec.CommandContext(ctx, "apt-config", "dump").Output()
	if err != nil {
		return Settings{}, problem.New(problem.Unavailable, "cannot read the host's apt configuration: %w", err).
			Next("run `apt-config dump` to see what is wrong with it")
	}
	config, frozen := networkConfig(string(dump))
	trust, err := trustConfig(string(dump), scratch)
	if err != nil {
		return Settings{}, err
	}
	sources, auth := render(mirrors, frozen, keyring)
	guestSources, _ := render(mirrors, frozen, Keyring)
	return Settings{Sources: sources, GuestSources: guestSources, Config: config + trust, Auth: auth + hostAuth(), Env: environment(scratch)}, nil
}

// environment passes on the proxy and little else, so that no variable of the
// user's changes what is built.
func environment(scratch string) []string {
	env := []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C", "TMPDIR=" + scratch}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		// apt reads only the lower-case names.
		if value := cmp.Or(os.Getenv(name), os.Getenv(strings.ToUpper(name))); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// networkConfig takes the settings about connections from `apt-config dump`.
// The rest, hooks above all, is about the host's own packages.
func networkConfig(dump string) (config string, frozen bool) {
	config = "Acquire::Retries \"3\";\nAcquire::Languages \"none\";\n"
	wanted := []string{"acquire::http::", "acquire::https::", "acquire::forceipv", "acquire::retries", "acquire::check-date"}
	for _, line := range lines(dump) {
		key, value := splitSetting(line)
		if (key == "acquire::check-valid-until" || key == "acquire::check-date") && isNo(value) {
			frozen = true
		}
		if value != "" && slices.ContainsFunc(wanted, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			config += line + "\n"
		}
	}
	return config, frozen
}

func splitSetting(line string) (key, value string) {
	key, value, _ = strings.Cut(line, ` "`)
	return strings.ToLower(key), strings.TrimSuffix(value, `";`)
}

// trustConfig gathers the host's certificate authorities in one file. apt does
// not read SSL_CERT_FILE, and under a subordinate ID could not open one in the
// user's home.
func trustConfig(dump, scratch string) (string, error) {
	files := []string{os.Getenv("SSL_CERT_FILE"), hostBundle}
	for _, line := range lines(dump) {
		if key, value := splitSetting(line); key == "acquire::https::cainfo" {
			files = append(files, value)
		}
	}
	var bundle []byte
	for _, file := range slices.Compact(files) {
		text, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return "", problem.New(problem.Unavailable, "cannot read the host's certificate authorities: %w", err).
				Next("make the file readable, or set SSL_CERT_FILE to one that is")
		}
		bundle = append(append(bundle, text...), '\n')
	}
	if bundle == nil {
		return "", nil
	}
	path := filepath.Join(scratch, "authorities.pem")
	err := errors.Join(os.WriteFile(path, bundle, 0o644), os.Chmod(path, 0o644))
	return fmt.Sprintf("Acquire::https::CaInfo %q;\n", path), err
}

// render writes mirrors as a sources.list, with their credentials apart.
func render(mirrors []mirror, frozen bool, keyring string) (sources, auth string) {
	for _, m := range mirrors {
		u := *m.url
		u.User = nil
		options := "signed-by=" + keyring
		if frozen || m.frozen {
			options += " check-valid-until=no"
		}
		sources += fmt.Sprintf("deb [%s] %s %s main\n", options, &u, m.suite)
		if user := m.url.User; user != nil {
			auth += fmt.Sprintf("machine %s login %s", &u, user.Username())
			if password, _ := user.Password(); password != "" {
				auth += " password " + password
			}
			auth += "\n"
		}
	}
	return sources, auth
}

// hostAuth gives those of the host's mirror credentials that this user may read.
func hostAuth() (auth string) {
	parts, _ := filepath.Glob(hostEtc + "/auth.conf.d/*.conf")
	for _, file := range append([]string{hostEtc + "/auth.conf"}, parts...) {
		if text, err := os.ReadFile(file); err == nil {
			auth += string(text) + "\n"
		}
	}
	return auth
}
