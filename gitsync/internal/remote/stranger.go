package remote

import (
	"context"
	"net/netip"
	"net/url"
	"strings"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/gitaddr"
	"sbx/internal/base/problem"
	"sbx/internal/base/tenancy"
	"sbx/internal/sys/hostnet"
)

// Related reaches an address that r's own files name, as a submodule's. Only one
// on the same server gets the user's credentials.
func (r *Remote) Related(ctx context.Context, reference string) (*Remote, error) {
	own := r.Address
	a, err := own.Resolve(reference)
	if err != nil {
		return nil, err
	}
	if a.Scheme == "file" {
		return nil, problem.New(problem.Invalid, "%.200q is a path on the host, which a repository may not name", a.Public).
			Next("give it a URL, or check it out in the host's working tree")
	}
	// With another login, ssh would reach whatever that account can read.
	sameLogin := a.Scheme != "ssh" || a.User == "git" || own.Scheme == "ssh" && a.User == own.User
	sameLogin = sameLogin && (a.IsHTTP() || tenancy.Name() == "") // a tenant has no ssh
	trusted := !r.Stranger && sameLogin && Site(a) == Site(own)
	// A forge is as often named by https as by ssh.
	if !trusted && !r.Stranger && sameLogin && strings.EqualFold(a.Host, own.Host) && a.Port == "" && (a.Scheme == "https" || a.Scheme == "ssh") {
		_, err := Locate(ctx, a.Host)
		trusted = err == nil
	}
	if !trusted && !a.IsHTTP() {
		// ssh cannot be used without the user's keys, and public repositories are served both ways.
		if a, err = gitaddr.Parse("https://" + bracket(a.Host) + (&url.URL{Path: "/" + strings.TrimPrefix(a.Path, "/")}).EscapedPath()); err != nil {
			return nil, err
		}
	}
	if a.IsHTTP() {
		a.User, a.Password = "", ""
	}
	return New(ctx, a, !trusted, r.options)
}

func bracket(host string) string {
	if strings.Contains(host, ":") {
		return "[" + host + "]"
	}
	return host
}

// confine gives a git that has no credentials, and connects only to addresses that were checked.
func confine(ctx context.Context, git hostgit.Git, a gitaddr.Address) (hostgit.Git, error) {
	git = git.Anonymous().Setenv("GIT_ALLOW_PROTOCOL=https:http").Set("http.followRedirects", "false")
	proxy, addrs, err := Route(ctx, git, &url.URL{Scheme: a.Scheme, Host: a.Authority()})
	switch {
	case err != nil:
		return git, err
	case proxy != nil:
		return git.Setenv("no_proxy=", "NO_PROXY=", "http_proxy="+proxy.String(), "https_proxy="+proxy.String()), nil
	}
	// A second look-up could give another answer.
	var pinned []string
	for _, addr := range addrs {
		pinned = append(pinned, bracket(addr.String()))
	}
	return git.Set("http.curloptResolve", strings.TrimPrefix(Site(a), a.Scheme+"://")+":"+strings.Join(pinned, ",")), nil
}

// Route says how to reach a URL that a stranger chose: through a proxy, or at these addresses.
func Route(ctx context.Context, git hostgit.Git, target *url.URL) (*url.URL, []netip.Addr, error) {
	proxy, err := hostnet.Host{Env: git.Environment()}.Proxies().Route(target)
	if err != nil {
		return nil, nil, err
	}
	addrs, err := Locate(ctx, target.Hostname())
	if proxy != nil && problem.Is(err, problem.Unavailable) {
		err = nil // behind a proxy, outside names often resolve only there
	}
	return proxy, addrs, err
}

// Locate is [hostnet.Locate], with the next step for a repository.
func Locate(ctx context.Context, host string) ([]netip.Addr, error) {
	addrs, err := hostnet.Locate(ctx, host)
	if problem.Is(err, problem.Invalid) && tenancy.Name() != "" {
		err = hostnet.RefuseTenant(host)
	} else if problem.Is(err, problem.Invalid) {
		err = problem.New(problem.Invalid, "%v", err).Next("if you trust it, clone it with another --repo")
	}
	return addrs, err
}
