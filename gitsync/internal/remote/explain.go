package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"unicode"

	"github.com/go-git/go-git/v5/plumbing/protocol/packp"

	"sbx/internal/problem"
)

// explain turns a failure into a problem. Nothing that a server wrote is
// wrapped, only quoted after scrubbing.
func (r *Remote) explain(err error) error {
	a := r.Address
	if cause := context.Cause(r.ctx); errors.Is(cause, errStalled) {
		return problem.New(problem.Timeout, "%s sent nothing for %s", a.Public, r.options.Patience).
			Next("check the network and the proxy settings, then try again")
	} else if cause != nil {
		return r.ctx.Err()
	}
	if p, ok := errors.AsType[*problem.Error](err); ok {
		return p
	}
	if write, ok := errors.AsType[*fs.PathError](err); ok && !strings.HasPrefix(write.Path, "|") {
		return write // the host's disk, not a pipe
	}
	if status, ok := errors.AsType[statusError](err); ok {
		return r.explainStatus(int(status))
	}
	if errors.Is(err, exec.ErrNotFound) {
		return missingProgram("ssh", "openssh-client")
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}

	stderr := ""
	if s, ok := r.session.(*stream); ok {
		stderr = s.end()
	}
	all := strings.ToLower(err.Error() + "\n" + stderr)
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(all, phrase) })
	}
	lines := strings.Split(strings.TrimSpace(stderr), "\n")
	detail := fmt.Sprintf("%.200s", printable(a.Scrub(cmp.Or(lines[len(lines)-1], err.Error()))))
	login := strings.TrimPrefix(a.User+"@"+a.Host, "@")
	if a.Port != "" {
		login = "-p " + a.Port + " " + login
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, garbled := errors.AsType[*packp.ErrUnexpectedData](err)

	switch {
	case says("not our ref"):
		return ErrNoSuchObject
	case untrusted:
		return problem.New(problem.Unavailable, "cannot trust %s: %s", a.Public, detail).
			Next("if it uses a private certificate authority, name that in SSL_CERT_FILE or GIT_SSL_CAINFO")
	case a.Scheme == "ssh" && says("host key verification failed"):
		return problem.New(problem.Unavailable, "ssh does not know the host key of %s, or it has changed", a.Host).
			Next("run `ssh %s` once to check the key", login)
	case a.Scheme == "ssh" && says("permission denied ("):
		return problem.New(problem.Invalid, "%s accepted none of your ssh keys", a.Host).
			Next("load the right key with ssh-add; `ssh %s` shows whether it works", login)
	case unreachable(err) || says("could not resolve hostname", "connect to host"):
		return problem.New(problem.Unavailable, "cannot reach %s: %s", a.Public, detail).
			Next("check the address, the network and the proxy settings")
	case a.Scheme == "file" && partial(r.ctx, a.Path):
		return problem.New(problem.Invalid, "%q is a partial clone, which lacks some of its history", a.Public).Next("give the address of its origin instead")
	case says("object-format=sha256") || garbled && says("no space after hash", "malformed zero-id"):
		return problem.New(problem.Invalid, "%s names its objects by SHA-256, which sbx cannot read", a.Public).Next("create the workspace without it and clone it inside")
	case r.Refs != nil && len(r.Refs.References) > 0:
		return problem.New(problem.Unavailable, "the transfer from %s failed: %s", a.Public, detail).Next("try again")
	case says("not appear to be a git repository", "not found", "not exported", "no such repository", "does not exist", "could not be found"):
		return r.notFound()
	case a.IsHTTP() && (garbled || says("pkt-len")):
		return problem.New(problem.NotFound, "%s does not answer as a git server", a.Public).Next("give the address that `git clone` takes")
	}
	return problem.New(problem.Unavailable, "cannot read %s: %s", a.Public, detail).Next("see what `git ls-remote` says of that address")
}

func (r *Remote) explainStatus(status int) error {
	a := r.Address
	switch denied := status == http.StatusUnauthorized || status == http.StatusForbidden; {
	case denied && a.User == "" && a.Password == "":
		return problem.New(problem.NotFound, "%s is private or does not exist", a.Public).
			Next("check the address; for a private repository use its ssh address, or put USER:TOKEN@ before the host")
	case denied:
		return problem.New(problem.Invalid, "%s did not accept the credentials", a.Public).
			Next("check that the token is current and may read this repository")
	case status == http.StatusNotFound || status == http.StatusGone:
		return r.notFound()
	case status == http.StatusProxyAuthRequired:
		return problem.New(problem.Unavailable, "the proxy did not accept its credentials").Next("check http_proxy and https_proxy")
	}
	return problem.New(problem.Unavailable, "%s answered %d %s", a.Public, status, http.StatusText(status)).Next("try again later")
}

func (r *Remote) notFound() error {
	return problem.New(problem.NotFound, "there is no repository at %s", r.Address.Public).
		Next("check the address, and that you may read the repository")
}

func unreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op != "read" && op.Op != "write"
}

func missingProgram(name, debianPackage string) error {
	return problem.New(problem.Unavailable, "this kind of repository address needs %s, which is not installed on the host", name).
		Next("install it (apt-get install %s), or use an https address", debianPackage)
}

// printable keeps a stranger's text from steering the terminal.
func printable(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text))
}
