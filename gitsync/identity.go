package gitsync

import (
	"cmp"
	"context"

	"sbx/gitsync/internal/hostgit"
)

// An Identity is who commits are by. Either part may be empty.
type Identity struct{ Name, Email string }

// HostIdentity gives the identity that the host's git has outside any repository, in an environment.
func HostIdentity(ctx context.Context, env []string) Identity {
	git, err := hostgit.New(env)
	if err != nil {
		return Identity{} // a host without git has none
	}
	return identityOf(git, func(key string) string { return git.Ask(ctx, "config", key) })
}

// Identity gives the one that the checkout commits with.
func (c *Checkout) Identity() Identity { return c.identity }

func (c *Checkout) findIdentity() Identity {
	git := c.options.Git
	return identityOf(git, func(key string) string {
		if c.from.Local != nil {
			return c.from.Local.Config(c.ctx, key)
		}
		return git.Ask(c.ctx, "config", key)
	})
}

func identityOf(git hostgit.Git, ask func(key string) string) Identity {
	return Identity{cmp.Or(git.Getenv("GIT_AUTHOR_NAME"), ask("user.name")), cmp.Or(git.Getenv("GIT_AUTHOR_EMAIL"), ask("user.email"), git.Getenv("EMAIL"))}
}
