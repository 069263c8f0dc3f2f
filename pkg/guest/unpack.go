package guest

import (
	"io"

	"golang.org/x/crypto/ssh"

	"sbx/internal/proto/untar"
)

func (c *connection) serveUnpack(request ssh.NewChannel) {
	var dir []byte
	err := c.decode(request, &dir)
	var owner *account
	if err == nil {
		owner, err = c.agent.defaultAccount()
	}
	if err != nil {
		refuse(request, err)
		return
	}
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	defer channel.Close()
	if err := untar.Extract(string(dir), channel, int(owner.uid), int(owner.gid)); err != nil {
		reply(channel, describe(err))
		return
	}
	// Archives are padded, and the sender expects to be read to the end.
	_, _ = io.Copy(io.Discard, channel)
	reply(channel, nil)
}

func (a *agent) defaultAccount() (*account, error) {
	d, err := a.currentDefaults()
	if err != nil {
		return nil, err
	}
	return lookupAccount(d.user)
}
