package supervisor

import (
	"context"
	"encoding/json"
	"net"
	"strconv"

	"sbx/internal/agentproto"
	"sbx/internal/duplex"
	"sbx/internal/layout"
	"sbx/internal/patience"
	"sbx/internal/problem"
	"sbx/internal/wire"
)

// Dial gets a session that is joined to a port on the guest's loopback. See [wire.Dialed].
func Dial(ctx context.Context, dir layout.Workspace, port uint16) (*Session, error) {
	return openAccess(ctx, dir, opDial, access{Port: port})
}

func (s *supervisor) dial(client *net.UnixConn, port uint16) {
	guest, err := s.dialPort(port)
	var outcome wire.Line[struct{}]
	if err != nil {
		outcome.Error = wire.Error(err)
	}
	_ = json.NewEncoder(client).Encode(outcome) // Join sees a client that has gone
	if err == nil {
		defer context.AfterFunc(s.ending, func() { client.Close() })()
		duplex.Join(client, guest)
	}
}

func (s *supervisor) dialPort(port uint16) (duplex.Stream, error) {
	ctx, cancel := patience.Within(s.ending, startLimit)
	defer cancel()
	agent, err := s.agent.connect(ctx, answerLimit)
	if err != nil {
		return nil, err
	}
	conn, err := agent.Dial(ctx, "tcp", "localhost:"+strconv.Itoa(int(port)))
	switch {
	case err == nil:
		return conn.(duplex.Stream), nil
	case s.ending.Err() != nil:
		return nil, context.Cause(s.ending)
	}
	return nil, problem.New(problem.Unavailable, "%w", err).Next("`sbx ports %s` lists what listens there", s.Name)
}

// Ports lists the guest's listening TCP sockets. It is not a session, so it does not count as use.
func Ports(ctx context.Context, dir layout.Workspace) (ports []agentproto.Port, err error) {
	c, err := call(ctx, dir, request{Op: opPorts})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { c.Close() })()
	err = c.decoder.Decode(&ports)
	return ports, err
}

func (s *supervisor) sendPorts(c *channel) {
	s.admit()
	ctx, cancel := patience.Within(s.ending, answerLimit)
	defer cancel()
	var stats agentproto.Stats
	agent, err := s.agent.connect(ctx, answerLimit)
	if err == nil {
		stats, err = agent.Stats(ctx)
	}
	if s.ending.Err() != nil {
		return // the daemon sees the supervisor go
	}
	if c.finish(err); err == nil {
		_ = c.send(append([]agentproto.Port{}, stats.Ports...)) // fails only if the daemon has gone
	}
}
