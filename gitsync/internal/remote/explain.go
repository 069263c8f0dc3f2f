package remote

import (
	"errors"
	"strings"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/problem"
)

// explain turns git's failure into a problem. Only git's own complaint is
// quoted, because a server's may repeat the credentials.
func (r *Remote) explain(err error, listed bool) error {
	a := r.Address
	if errors.Is(err, errStalled) {
		return problem.New(problem.Timeout, "%s sent nothing for %s", a.Public, r.options.Patience).
			Next("check the network and the proxy settings, then try again")
	}
	failed, ok := errors.AsType[*hostgit.Error](err)
	if !ok {
		return err
	}
	says := func(phrases ...string) bool { return hostgit.Says(err, phrases...) }
	detail := a.Scrub(failed.Error())
	if _, why, found := strings.Cut(detail, "/': "); found && strings.HasPrefix(detail, "unable to access") {
		detail = why
	}
	login := strings.TrimPrefix(a.User+"@"+a.Host, "@")
	if a.Port != "" {
		login = "-p " + a.Port + " " + login
	}

	switch {
	case says("not our ref", "unadvertised object"):
		return ErrNoSuchObject
	case says("ssh: not found", "cannot run ssh", "ssh: command not found"):
		return problem.New(problem.Unavailable, "%s needs ssh, which is not installed on the host", a.Public).
			Next("install it (apt-get install openssh-client), or use an https address")
	case says("certificate verif", "ssl certificate problem", "certificate subject name"):
		return problem.New(problem.Unavailable, "cannot trust %s: %s", a.Public, detail).
			Next("if it uses a private certificate authority, name that in GIT_SSL_CAINFO or git's http.sslCAInfo")
	case says("host key verification failed"):
		return problem.New(problem.Unavailable, "ssh does not know the host key of %s, or it has changed", a.Host).
			Next("run `ssh %s` once on the host to check the key", login)
	case says("permission denied ("):
		return problem.New(problem.Invalid, "%s accepted none of your ssh keys", a.Host).
			Next("load the right key with ssh-add on the host; `ssh %s` shows whether it works", login)
	case says("error: 407", "response 407", "code 407"):
		return problem.New(problem.Unavailable, "the proxy did not accept its credentials").Next("check http_proxy and https_proxy")
	case r.Stranger && says("could not read username", "error: 403"):
		return problem.New(problem.NotFound, "%s is private or does not exist, and a server that only the repository names gets no credentials", a.Public).
			Next("if you trust it, clone it with another --repo")
	case says("could not read username", "could not read password"):
		return problem.New(problem.NotFound, "%s is private or does not exist", a.Public).
			Next("check the address; for a private repository set up a git credential helper on the host, or use its ssh address")
	case says("authentication failed", "error: 403", "error: 401"):
		return problem.New(problem.Invalid, "%s did not accept the credentials", a.Public).
			Next("check that the token is current and has the right to this repository")
	case says("could not resolve", "connect to host", "failed to connect", "unable to connect", "unable to look up", "couldn't connect"):
		return problem.New(problem.Unavailable, "cannot reach %s: %s", a.Public, detail).Next("check the address, the network and the proxy settings")
	case listed:
		return problem.New(problem.Unavailable, "the transfer from %s failed: %s", a.Public, detail).Next("try again")
	case says("not appear to be a git repository", "not found", "not exported", "no such repository", "does not exist", "could not be found"):
		return problem.New(problem.NotFound, "there is no repository at %s", a.Public).Next("check the address, and that you may read the repository")
	case says("is this a git repository", "unable to update url base", "invalid server response"):
		return problem.New(problem.NotFound, "%s does not answer as a git server", a.Public).Next("give the address that `git clone` takes")
	}
	return problem.New(problem.Unavailable, "git failed on %s: %s", a.Public, detail).Next("see what `git ls-remote` says of that address on the host")
}
