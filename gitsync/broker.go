package gitsync

import (
	"maps"
	"net/http"

	"sbx/gitsync/internal/broker"
	"sbx/gitsync/internal/hostgit"
	"sbx/gitsync/internal/remote"
	"sbx/internal/state/checkouts"
)

// BrokerPort is where a guest's checkouts expect the broker, on its gateway.
const BrokerPort = broker.Port

type (
	// Access is all that a workspace may do with the user's credentials. It holds none.
	Access = checkouts.Access
	// A Push is what became of one ref that a guest pushed.
	Push = broker.Push
)

// A Login is what the host's git authenticates with. It is never written to a disk.
type Login struct {
	// Env is the user's environment. Nil means this process's.
	Env []string
	// Credentials are those that were given in addresses.
	Credentials map[string]remote.Credential
}

// CheckPush refuses a malformed value for an [Access]'s Push.
func CheckPush(rule string) error { return broker.CheckRule(rule) }

// Grant adds what a guest needs in order to reach the checkout's origin, and its submodules'.
func (c *Checkout) Grant(access *Access, login *Login) {
	if c.source.Address != "" {
		access.Sources = append(access.Sources, c.source)
	}
	if login.Credentials == nil {
		login.Credentials = map[string]remote.Credential{}
	}
	maps.Copy(login.Credentials, c.options.Credentials)
	for _, sub := range c.submodules {
		sub.Grant(access, login)
	}
}

// BrokerConfig describes one workspace's broker.
type BrokerConfig struct {
	Access Access
	// Login is asked at each request.
	Login func() Login
	// Cache is the directory of the mirrors, and Scratch one of the broker's own.
	Cache, Scratch string
	// Pushed is told of every push, refused ones too.
	Pushed func(Push)
}

// NewBroker gives the git server for a guest. It trusts nothing in a request.
func NewBroker(cfg BrokerConfig) http.Handler {
	return &broker.Broker{Access: cfg.Access, Scratch: cfg.Scratch, Pushed: cfg.Pushed, Options: func() (remote.Options, error) {
		login := cfg.Login()
		git, err := hostgit.New(login.Env)
		return remote.Options{Git: git, Cache: cfg.Cache, Credentials: login.Credentials}, err
	}}
}
