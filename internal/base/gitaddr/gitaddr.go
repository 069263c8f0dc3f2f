// Package gitaddr reads the ways in which people name a repository.
package gitaddr

import (
	"cmp"
	"net/url"
	"path"
	"path/filepath"
	"strings"
	"unicode"

	"sbx/internal/base/problem"
)

const (
	maxLength = 4096
	maxName   = 100
)

// An Address is where a repository is.
type Address struct {
	// Scheme is http, https, ssh, git or file.
	Scheme string
	// User is a secret too where the scheme is http or https: it may be a token.
	User, Password string
	Host, Port     string
	// Path is unescaped.
	Path string

	// Public is the address without credentials, in a form that git takes.
	Public string
	// Page is what followed the repository in a browser's address: a ref, and
	// perhaps a path in it.
	Page string
}

// IsPath applies git's rule: a colon before the first slash makes an address remote.
func IsPath(source string) bool {
	first, _, _ := strings.Cut(source, "/")
	return source != "" && !strings.Contains(first, ":")
}

// split takes the credentials out of a URL. It does not use net/url, because
// tokens are pasted unescaped and its errors quote their input.
func split(source string) (scheme, credentials, rest string, isURL bool) {
	scheme, rest, isURL = strings.Cut(source, "://")
	if !isURL || strings.ContainsAny(scheme, "/@") {
		return "", "", source, false
	}
	authority, _, _ := strings.Cut(rest, "/")
	at := strings.LastIndex(authority, "@")
	// A colon that starts no port starts a password, which may hold a slash.
	if user, after, colon := strings.Cut(authority, ":"); colon && !strings.ContainsAny(user, "@[") && strings.Trim(after, "0123456789") != "" {
		if host := authority[at+1:]; at < 0 || !strings.ContainsAny(host, ".[") || !plainWord(strings.Trim(host, "[]")) {
			at = strings.LastIndex(rest, "@")
		}
	}
	if at >= 0 {
		credentials, rest = rest[:at], rest[at+1:]
	}
	return strings.ToLower(scheme), credentials, rest, true
}

func isSSH(scheme string) bool { return scheme == "ssh" || scheme == "git+ssh" || scheme == "ssh+git" }

// Redact removes whatever could be a credential, even from a malformed address.
func Redact(source string) string {
	if IsPath(source) {
		return source
	}
	scheme, credentials, rest, isURL := split(strings.TrimSpace(source))
	if !isURL {
		// user:token@host/path, where the scheme was forgotten.
		first, _, _ := strings.Cut(rest, "/")
		if at := strings.LastIndex(first, "@"); at >= 0 && strings.Contains(first[:at], ":") {
			return rest[at+1:]
		}
		return rest
	}
	if user, _, _ := strings.Cut(credentials, ":"); isSSH(scheme) && user != "" {
		return scheme + "://" + user + "@" + rest
	}
	if end := strings.IndexAny(rest, "?#"); end >= 0 && strings.HasPrefix(scheme, "http") {
		rest = rest[:end] // some forges take a token in the query
	}
	return scheme + "://" + rest
}

// Parse reads a URL, an scp-style address or an absolute path.
func Parse(source string) (Address, error) {
	if !IsPath(source) {
		source = strings.TrimSpace(source)
	}
	public := Redact(source)
	invalid := func(why string) (Address, error) {
		return Address{}, problem.New(problem.Invalid, "%.200q is not a repository address: %s", public, why).
			Next("give one like https://example.com/team/app, git@example.com:team/app or /path/to/app")
	}
	switch {
	case source == "":
		return invalid("it is empty")
	case len(source) > maxLength:
		return invalid("it is too long")
	case strings.ContainsFunc(source, unicode.IsControl):
		return invalid("it has a control character")
	case IsPath(source) && !filepath.IsAbs(source):
		return invalid("a local path must be absolute")
	case IsPath(source):
		return Address{Scheme: "file", Path: filepath.Clean(source), Public: filepath.Clean(source)}, nil
	}

	a := Address{Public: strings.TrimRight(public, "/")}
	scheme, credentials, _, isURL := split(source)
	switch {
	case !isURL && public != source:
		return invalid("credentials need https:// before them")
	case !isURL:
		a.parseSCP(public)
	case scheme == "file":
		local := unescape(strings.TrimPrefix(strings.TrimPrefix(public, "file://"), "localhost"))
		if !filepath.IsAbs(local) {
			return invalid("file:// needs an absolute path")
		}
		return Parse(local)
	case scheme == "http" || scheme == "https" || scheme == "git" || isSSH(scheme):
		_, _, rest, _ := split(public)
		authority, rest, _ := strings.Cut(rest, "/")
		u, err := url.Parse("//" + authority)
		if err != nil {
			return invalid("its host or port is malformed")
		}
		user, password, _ := strings.Cut(credentials, ":")
		a.Scheme, a.User, a.Password = scheme, unescape(user), unescape(password)
		a.Host, a.Port, a.Path = u.Hostname(), u.Port(), "/"+strings.TrimRight(unescape(rest), "/")
		if isSSH(scheme) {
			a.Scheme = "ssh"
			if strings.HasPrefix(a.Path, "/~") {
				a.Path = a.Path[1:]
			}
		}
	default:
		return invalid("sbx knows https, http, ssh, git and file")
	}

	switch {
	case a.Host == "" || a.Path == "":
		return invalid("it needs a host and a path")
	case strings.ContainsFunc(a.Path, unicode.IsControl):
		return invalid("it has a control character")
	case !a.IsHTTP() && (!plainWord(a.Host) || !plainWord(a.User) || a.Path[0] == '-' || a.Path[0] == ':'):
		// ssh would take it for an option, or hand it to a ProxyCommand's shell.
		return invalid("its user, host or path has a character that cannot be there")
	}
	return a, nil
}

func (a *Address) parseSCP(source string) {
	a.Scheme = "ssh"
	if at := strings.Index(source, "@"); at >= 0 && at < strings.Index(source, ":") {
		a.User, source = source[:at], source[at+1:]
	}
	separator := ":"
	if rest, bracketed := strings.CutPrefix(source, "["); bracketed {
		source, separator = rest, "]:"
	}
	a.Host, a.Path, _ = strings.Cut(source, separator)
	a.Path = strings.TrimRight(a.Path, "/")
}

func plainWord(s string) bool {
	return !strings.HasPrefix(s, "-") && !strings.ContainsFunc(s, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-:@+", r)
	})
}

func unescape(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}

// IsHTTP reports whether the scheme is http or https.
func (a Address) IsHTTP() bool { return a.Scheme == "http" || a.Scheme == "https" }

// Name is a directory name for the checkout that needs no quoting anywhere.
func (a Address) Name() string {
	name := strings.TrimSuffix(path.Base(strings.TrimSuffix(a.Path, "/.git")), ".git")
	name = strings.Map(func(r rune) rune {
		if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r) || r == '.' || r == '_') {
			return r
		}
		return '-'
	}, name)
	name = strings.TrimLeft(name, ".-")
	return cmp.Or(strings.TrimRight(name[:min(len(name), maxName)], ".-"), "repo")
}

// Scrub removes the address's credentials from text that a server wrote.
func (a Address) Scrub(text string) string {
	secret := a.Password
	if a.IsHTTP() && (secret == "" || secret == "x-oauth-basic") {
		secret = a.User
	}
	if secret == "" {
		return text
	}
	return strings.ReplaceAll(text, secret, "***")
}

// Authority is the host and port of a URL, as they were written.
func (a Address) Authority() string {
	_, rest, _ := strings.Cut(a.Public, "://")
	authority, _, _ := strings.Cut(rest, "/")
	return authority
}

// Resolve reads the address of a submodule, which may be relative to a.
func (a Address) Resolve(reference string) (Address, error) {
	if !strings.HasPrefix(reference, "./") && !strings.HasPrefix(reference, "../") {
		return Parse(reference)
	}
	joined := path.Join(a.Path, reference)
	switch {
	case a.Scheme == "file":
		return Parse(joined)
	case strings.Contains(a.Public, "://"):
		return Parse(a.Scheme + "://" + a.Authority() + (&url.URL{Path: "/" + strings.TrimPrefix(joined, "/")}).EscapedPath())
	}
	return Parse(strings.TrimSuffix(a.Public, a.Path) + joined)
}
