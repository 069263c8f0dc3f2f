package sshgw

import (
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"
)

type (
	tcpForward struct {
		Host string
		Port uint32
	}
	unixForward struct{ Path string }
)

// invitations are the channels that a client has asked to be sent. Not every
// client checks that for itself, and the guest is not to be trusted with it.
type invitations struct {
	agent atomic.Bool

	// mu is held until the client has had its reply, so that no channel overtakes that.
	mu       sync.Mutex
	forwards map[any]bool // by tcpForward or unixForward
}

// forward serves a request that concerns the whole connection. Keep-alives
// get a refusal, which is all that they are after.
func (r *relay) forward(request *ssh.Request) {
	var (
		tcp  tcpForward
		unix unixForward
		key  any
	)
	switch request.Type {
	case "tcpip-forward", "cancel-tcpip-forward":
		if ssh.Unmarshal(request.Payload, &tcp) == nil {
			key = tcp
		}
	case "streamlocal-forward@openssh.com", "cancel-streamlocal-forward@openssh.com":
		if ssh.Unmarshal(request.Payload, &unix) == nil {
			key = unix
		}
	}
	if key == nil {
		_ = request.Reply(false, nil)
		return
	}
	r.asked.mu.Lock()
	defer r.asked.mu.Unlock()
	ok, answer, _ := r.upstream.SendRequest(request.Type, true, request.Payload)
	var reply []byte
	if ok && request.Type == "tcpip-forward" && tcp.Port == 0 {
		var bound struct{ Port uint32 }
		ok = ssh.Unmarshal(answer, &bound) == nil
		key, reply = tcpForward{tcp.Host, bound.Port}, ssh.Marshal(bound)
	}
	switch {
	case request.Type != "tcpip-forward" && request.Type != "streamlocal-forward@openssh.com":
		delete(r.asked.forwards, key)
	case ok:
		r.asked.forwards[key] = true
		r.audit.forward("ssh, outward", ssh.Marshal(key), request.Type == "tcpip-forward")
	}
	_ = request.Reply(ok, reply)
}

func (i *invitations) covers(request ssh.NewChannel) bool {
	var key any
	switch request.ChannelType() {
	case "auth-agent@openssh.com":
		return i.agent.Load()
	case "forwarded-tcpip":
		var to struct {
			Host       string
			Port       uint32
			Origin     string
			OriginPort uint32
		}
		if ssh.Unmarshal(request.ExtraData(), &to) == nil {
			key = tcpForward{to.Host, to.Port}
		}
	case "forwarded-streamlocal@openssh.com":
		var to struct{ Path, Reserved string }
		if ssh.Unmarshal(request.ExtraData(), &to) == nil {
			key = unixForward{to.Path}
		}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.forwards[key]
}
