package supervisor

import (
	"context"
	"encoding/json"
	"net"
	"strconv"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/agentproto"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/sys/streams"
	"sbx/workspace/internal/supervisorapi"
)

func (s *supervisor) dial(client *net.UnixConn, port uint16) {
	guest, err := s.dialPort(port)
	var outcome sessionproto.Line[struct{}]
	if err != nil {
		outcome.Error = sessionproto.Error(err)
	}
	_ = json.NewEncoder(client).Encode(outcome) // Join sees a client that has gone
	if err == nil {
		defer context.AfterFunc(s.ending, func() { client.Close() })()
		streams.Join(client, guest)
	}
}

func (s *supervisor) dialPort(port uint16) (streams.Stream, error) {
	ctx, cancel := s.whileStarting(startLimit)
	defer cancel()
	agent, err := s.agent.connect(ctx, answerLimit)
	if err != nil {
		return nil, s.explainSilence(err)
	}
	conn, err := agent.Dial(ctx, "tcp", "localhost:"+strconv.Itoa(int(port)))
	switch {
	case err == nil:
		return conn.(streams.Stream), nil
	case s.ending.Err() != nil:
		return nil, context.Cause(s.ending)
	case ctx.Err() != nil:
		return nil, s.explainSilence(context.Cause(ctx))
	}
	return nil, problem.New(problem.Unavailable, "%w", err).Next("`sbx ports %s` lists what listens there", s.Name)
}

func (s *supervisor) sendPorts(c *supervisorapi.Channel) {
	s.admit()
	ctx, cancel := timeouts.Within(s.ending, answerLimit)
	defer cancel()
	var stats agentproto.Stats
	agent, err := s.agent.connect(ctx, answerLimit)
	if err == nil {
		stats, err = agent.Stats(ctx)
	}
	if s.ending.Err() != nil {
		return // the daemon sees the supervisor go
	}
	if c.Finish(s.explainSilence(err)); err == nil {
		_ = c.Send(append([]agentproto.Port{}, stats.Ports...)) // fails only if the daemon has gone
	}
}
