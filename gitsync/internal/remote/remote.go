// Package remote reaches a repository, wherever it is, through the host's git,
// and keeps a mirror of it. Its errors are problems that hold no credential.
package remote

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"path"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/gitaddr"
	"sbx/internal/base/problem"
	"sbx/internal/base/tenancy"
	"sbx/internal/base/timeouts"
)

const (
	// usualPatience is how long git may report no progress.
	usualPatience = 2 * time.Minute
	// maxListing has room for a million refs.
	maxListing = 128 << 20
)

var errStalled = errors.New("the server stalled")

// A Credential is what stood before the host in an http address.
type Credential struct{ User, Password string }

// Options say how to reach repositories.
type Options struct {
	Git hostgit.Git
	// Cache is the directory of the mirrors.
	Cache string
	// Credentials are by [Site].
	Credentials map[string]Credential
	// Patience is how long a server may send nothing. Zero is the usual.
	Patience time.Duration
}

// Site is the part of an address that a credential belongs to.
func Site(a gitaddr.Address) string {
	usual := map[string]string{"http": "80", "https": "443", "ssh": "22", "git": "9418"}
	return a.Scheme + "://" + net.JoinHostPort(strings.ToLower(a.Host), cmp.Or(a.Port, usual[a.Scheme]))
}

// A Remote is a repository and the way to it.
type Remote struct {
	Address gitaddr.Address
	// Stranger says that a repository named it, and the user did not. It gets
	// no credential, and may not be on the host.
	Stranger bool
	// Local is set for a path.
	Local *Local

	options Options
	git     hostgit.Git // may use the network
}

// New prepares to reach an address. It sends nothing there.
func New(ctx context.Context, a gitaddr.Address, stranger bool, options Options) (r *Remote, err error) {
	if known, found := options.Credentials[Site(a)]; found && !stranger && a.IsHTTP() && a.User+a.Password == "" {
		a.User, a.Password = known.User, known.Password
	}
	options.Patience = cmp.Or(options.Patience, timeouts.Scale(usualPatience))
	r = &Remote{Address: a, Stranger: stranger, options: options, git: options.Git}
	switch {
	case stranger:
		r.git, err = confine(ctx, options.Git, a)
		return r, err
	case a.Scheme == "file":
		if r.Local, err = findLocal(ctx, options.Git, a.Path); err != nil {
			return nil, err
		}
		r.Address.Path, r.Address.Public = r.Local.Root, r.Local.Root
		return r, nil
	case tenancy.Name() != "":
		if r.git, err = confineTenant(ctx, options.Git, a); err != nil {
			return nil, err
		}
		return r, nil
	case a.Scheme == "ssh":
		r.git = r.git.Setenv("GIT_SSH_COMMAND=" + r.SSHCommand(ctx))
	case a.IsHTTP() && a.User+a.Password != "":
		r.git = withPassword(r.git, a)
	}
	// Beside the usual four, those that the user's insteadOf may lead to.
	r.git = r.git.Setenv("GIT_ALLOW_PROTOCOL=https:http:ssh:git:file:codecommit:persistent-https:sso")
	return r, nil
}

// Git is the host's git, with the credentials for this remote.
func (r *Remote) Git() hostgit.Git { return r.git }

// SSHCommand is the user's ssh as a shell command, told not to ask for anything.
func (r *Remote) SSHCommand(ctx context.Context) string {
	command := r.git.Getenv("GIT_SSH_COMMAND")
	if command == "" {
		program := "'" + strings.ReplaceAll(cmp.Or(r.git.Getenv("GIT_SSH"), "ssh"), "'", `'\''`) + "'"
		command = cmp.Or(r.git.Ask(ctx, "config", "core.sshCommand"), program)
	}
	const batch = " -o BatchMode=yes"
	if first, _, _ := strings.Cut(command, " "); path.Base(strings.Trim(first, "'")) == "ssh" && !strings.HasSuffix(command, batch) {
		command += batch
	}
	return command
}

// Open finds the reading of an address that leads to a repository, and lists its refs.
func Open(ctx context.Context, a gitaddr.Address, options Options) (*Remote, Listing, error) {
	readings := a.Readings()
	if a.IsHTTP() && a.User != "" && a.Password == "" {
		// A name alone is a token, or else only says whose password the helpers know.
		a.User = ""
		readings = append(readings, a.Readings()...)
	}
	var first error
	for _, reading := range readings {
		r, err := New(ctx, reading, false, options)
		if err != nil {
			return nil, Listing{}, err
		}
		listing, err := r.List(ctx)
		if err == nil {
			return r, listing, nil
		}
		if !problem.Is(err, problem.NotFound) && !problem.Is(err, problem.Invalid) {
			return nil, Listing{}, err
		}
		first = cmp.Or(first, err)
	}
	return nil, Listing{}, first
}

// A Listing is a repository's refs.
type Listing struct {
	Refs map[string]plumbing.Hash
	// Peeled has what the annotated tags among them mark.
	Peeled map[string]plumbing.Hash
	Head   plumbing.Hash
	// Branch is the one that HEAD names, if that is known.
	Branch string
}

func (r *Remote) location() string {
	if r.Local != nil {
		return r.Local.GitDir
	}
	return r.Address.Public
}

// List asks the repository for its refs.
func (r *Remote) List(ctx context.Context) (Listing, error) { return r.list(ctx, r.git, r.location()) }

func (r *Remote) list(ctx context.Context, git hostgit.Git, location string) (Listing, error) {
	out := &hostgit.Capped{Limit: maxListing}
	if err := r.run(ctx, git, out, nil, "ls-remote", "--symref", "--", location); err != nil {
		return Listing{}, r.explain(err, false)
	}
	l := Listing{Refs: map[string]plumbing.Hash{}, Peeled: map[string]plumbing.Hash{}}
	for line := range strings.Lines(out.String()) {
		value, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		tag, peeled := strings.CutSuffix(name, "^{}")
		target, symbolic := strings.CutPrefix(value, "ref: ")
		switch hash := plumbing.NewHash(value); {
		case symbolic:
			if branch, found := strings.CutPrefix(target, "refs/heads/"); found && name == "HEAD" && hostgit.ValidRef(target) {
				l.Branch = branch
			}
		case len(value) > 2*len(hash):
			return Listing{}, problem.New(problem.Invalid, "%s names its objects by SHA-256, which sbx cannot read", r.Address.Public).
				Next("create the workspace without it and clone it inside")
		case name == "HEAD":
			l.Head = hash
		case !hostgit.ValidRef(tag) || hash.IsZero():
		case peeled:
			l.Peeled[tag] = hash
		default:
			l.Refs[name] = hash
		}
	}
	if r.Local != nil && hostgit.ValidRef("refs/heads/"+r.Local.Branch) {
		l.Branch = r.Local.Branch // which may have no commit yet
	}
	return l, nil
}

// run ends a git that has written nothing to its standard error for too long.
func (r *Remote) run(ctx context.Context, git hostgit.Git, stdout, stderr io.Writer, args ...string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(r.options.Patience, func() { cancel(errStalled) })
	defer watchdog.Stop()
	cmd := git.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = stdout, writerFunc(func(p []byte) {
		watchdog.Reset(r.options.Patience)
		if stderr != nil {
			_, _ = stderr.Write(p) // these only keep or show it
		}
	})
	return hostgit.Finish(ctx, cmd)
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}
