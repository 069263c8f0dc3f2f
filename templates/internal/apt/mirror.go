package apt

import (
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/problem"
)

const (
	mirrorVariable   = "SBX_DEBIAN_MIRROR"
	securityVariable = "SBX_DEBIAN_SECURITY_MIRROR"
)

// A mirror is where one suite of the guest's release comes from.
type mirror struct {
	url   *url.URL
	suite string
	// frozen says that the host accepts expired indexes from it, as from a snapshot.
	frozen bool
}

// namedMirrors reads the two variables. It gives nothing if the first is unset.
func namedMirrors() ([]mirror, error) {
	var mirrors []mirror
	for _, v := range [][2]string{{mirrorVariable, Release}, {securityVariable, Release + "-security"}} {
		value := strings.TrimSpace(os.Getenv(v[0]))
		if value == "" {
			break
		}
		u, ok := parseURL(value)
		if !ok {
			// The value is not shown: it may hold a password.
			return nil, problem.New(problem.Invalid, "%s is not the http or https address of a mirror", v[0]).
				Next("set it to one address, such as https://mirror.example.com/debian; a password in it must be percent-encoded and hold no space")
		}
		mirrors = append(mirrors, mirror{url: u, suite: v[1]})
	}
	return mirrors, nil
}

// parseURL accepts the addresses that a guest can use too.
func parseURL(text string) (*url.URL, bool) {
	u, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || u.Hostname() == "" || strings.ContainsAny(text, " \t\r\n#?\"") {
		return nil, false
	}
	// auth.conf has no way to quote.
	password, _ := u.User.Password()
	blank := strings.ContainsAny(u.User.Username()+password, " \t\r\n\x00")
	return u, !blank && (u.Scheme == "http" || u.Scheme == "https")
}

// readSources reads the sources under an /etc/apt, in apt's order.
func readSources(etc string) []source {
	paths := []string{filepath.Join(etc, "sources.list")}
	parts, _ := os.ReadDir(filepath.Join(etc, "sources.list.d"))
	for _, part := range parts {
		paths = append(paths, filepath.Join(etc, "sources.list.d", part.Name()))
	}
	var sources []source
	for _, p := range paths {
		// A file that is missing or closed to this user names no mirror.
		text, _ := os.ReadFile(p)
		switch filepath.Ext(p) {
		case ".list":
			sources = append(sources, parseList(string(text))...)
		case ".sources":
			sources = append(sources, parseDeb822(string(text))...)
		}
	}
	return sources
}

// debianMirrors picks Debian's own archive out of a host's sources. The host
// may run another release: a mirror of one has the others.
func debianMirrors(sources []source) []mirror {
	var mirrors []mirror
	for _, pocket := range []string{"", "-updates", "-security"} {
		var best mirror
		bestScore := -1
		for _, s := range sources {
			u, ok := parseURL(resolveMirrorList(s.uri))
			if !ok || !mayBeDebian(s, pocket) {
				continue
			}
			if score := likeness(s, sources); score > bestScore {
				frozen := isNo(s.options["check-valid-until"]) || isNo(s.options["check-date"])
				best, bestScore = mirror{u, Release + pocket, frozen}, score
			}
		}
		if bestScore >= 0 {
			mirrors = append(mirrors, best)
		} else if pocket == "" {
			return nil
		}
	}
	return mirrors
}

func mayBeDebian(s source, pocket string) bool {
	releases := []string{"bullseye", "bookworm", "trixie", "forky", "duke", "sid",
		"oldoldstable", "oldstable", "stable", "testing", "unstable"}
	release, ok := strings.CutSuffix(s.suite, pocket)
	if !ok || !slices.Contains(releases, release) || !slices.Contains(s.components, "main") {
		return false
	}
	if key := s.options["signed-by"]; key != "" {
		return strings.Contains(key, "/debian-archive-")
	}
	// Vendors call their only suite "stable", on Ubuntu hosts too.
	generic := strings.HasSuffix(release, "stable") || release == "testing"
	return s.options["trusted"] != "yes" && (!generic || pocket != "" || path.Base(s.uri) == "debian")
}

// likeness ranks the sources that may be Debian's, since a vendor's repository
// can have the same suite and component. A wrong choice fails the signature check.
func likeness(s source, all []source) (score int) {
	if s.options["signed-by"] != "" {
		score += 4
	}
	if slices.ContainsFunc(all, func(o source) bool { return o.uri == s.uri && o.suite == s.suite+"-updates" }) {
		score += 2
	}
	if strings.HasPrefix(path.Base(s.uri), "debian") {
		score++
	}
	return score
}

// resolveMirrorList turns mirror+file:PATH, which Debian's cloud images use,
// into the first address in that file.
func resolveMirrorList(uri string) string {
	file, ok := strings.CutPrefix(uri, "mirror+file:")
	if !ok {
		return uri
	}
	text, _ := os.ReadFile(file)
	for _, line := range lines(string(text)) {
		if words := strings.Fields(line); len(words) > 0 && strings.HasPrefix(words[0], "http") {
			return words[0]
		}
	}
	return uri
}
