package guest

import (
	"encoding/json"
	"syscall"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/pkg/guest/internal/procfs"
)

// serveCall serves the channel types that are one request and one answer.
func (c *connection) serveCall(request ssh.NewChannel) {
	var answer any
	var err error
	switch a := c.agent; request.ChannelType() {
	case agentproto.CallPart:
		err = c.keepPart(request)
	case agentproto.CallHello:
		var greeting agentproto.Greeting
		if err = c.decode(request, &greeting); err == nil {
			answer = a.hello(c, greeting)
		}
	case agentproto.CallCerts:
		var pem []byte
		if err = c.decode(request, &pem); err == nil {
			a.helloMu.Lock()
			defer a.helloMu.Unlock()
			answer = installCerts("/", pem)
		}
	case agentproto.CallClock:
		var now int64
		if err = c.decode(request, &now); err == nil && a.machine != nil {
			err = a.machine.SetClock(now)
		}
	case agentproto.CallSync:
		syscall.Sync()
	case agentproto.CallStats:
		answer, err = procfs.Stats()
	case agentproto.CallWarn:
		answer, err = c.warn(request)
	case agentproto.CallShutdown:
		a.shutdown()
	default:
		_ = request.Reject(ssh.UnknownChannelType, "unknown channel type")
		return
	}
	if err != nil {
		refuse(request, err)
		return
	}
	if channel, requests, err := request.Accept(); err == nil {
		go ssh.DiscardRequests(requests)
		reply(channel, answer)
	}
}

func reply(channel ssh.Channel, answer any) {
	_ = json.NewEncoder(channel).Encode(answer)
	channel.Close()
}

func refuse(request ssh.NewChannel, err error) {
	message, _ := json.Marshal(describe(err))
	_ = request.Reject(ssh.ConnectionFailed, string(message))
}

// describe keeps a full disk here from being taken for the host's.
func describe(err error) *problem.Error {
	described := problem.From(err)
	if described.Code == problem.NoRoom {
		described.Hint = "delete files in the workspace, or give it a larger --disk with `sbx create` or `sbx resize`"
	}
	return described
}

func (c *connection) keepPart(request ssh.NewChannel) error {
	id, body, err := c.assemble(request)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.parts[id] = body
	}
	return err
}

// assemble joins what a request holds to the parts that went ahead of it.
func (c *connection) assemble(request ssh.NewChannel) (id uint32, body []byte, err error) {
	var envelope agentproto.Envelope
	if err := ssh.Unmarshal(request.ExtraData(), &envelope); err != nil {
		return 0, nil, problem.New(problem.Invalid, "malformed %s request: %w", request.ChannelType(), err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	body = append(c.parts[envelope.ID], envelope.JSON...)
	delete(c.parts, envelope.ID)
	if len(body) > agentproto.MaxRequest {
		return 0, nil, problem.New(problem.Invalid, "the request is longer than %d bytes", agentproto.MaxRequest)
	}
	return envelope.ID, body, nil
}

func (c *connection) decode(request ssh.NewChannel, into any) error {
	_, body, err := c.assemble(request)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return problem.New(problem.Invalid, "malformed %s request: %w", request.ChannelType(), err)
	}
	return nil
}
