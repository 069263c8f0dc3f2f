package supervisor

import (
	"context"
	"crypto/ed25519"
	"errors"
	"maps"
	"slices"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/agentclient"
	"sbx/internal/proto/agentproto"
)

// answerLimit is how long a running agent may take over something trivial.
const answerLimit = 15 * time.Second

// agent keeps a connection to the guest's agent. Every new connection starts
// with the handshake, so no command can run before it.
type agent struct {
	network guestNetwork
	key     ed25519.PrivateKey
	hello   agentproto.Hello
	gone    <-chan struct{}

	lock   chan struct{} // guards client
	client *agentclient.Client
}

func (s *supervisor) newAgent() (*agent, error) {
	policy, err := s.policy.Check()
	if err != nil {
		return nil, err
	}
	setup, err := policy.GuestSetup(s.Authorities)
	if err != nil {
		return nil, err
	}
	config := s.record.Config
	setup.Env = exemptServices(setup.Env, s.record.Services)
	hello := agentproto.Hello{
		Hostname: s.Name, MachineID: s.MachineID, User: config.User, Workdir: config.Workdir,
		Env: slices.Concat(config.Env, setup.Env, s.Env), CACerts: setup.CACerts,
	}
	if len(s.record.Services) > 0 {
		hello.Services, hello.NetworkEnv = s.record.Services, setup.Env
	}
	for _, v := range s.record.Volumes {
		hello.Mounts = append(hello.Mounts, v.Mount)
	}
	for _, path := range slices.Sorted(maps.Keys(setup.Files)) {
		hello.Files = append(hello.Files, agentproto.File{Path: path, Data: setup.Files[path], Mode: 0o644})
	}
	return &agent{network: s.network, key: s.key, hello: hello, gone: s.machine.Done(), lock: make(chan struct{}, 1)}, nil
}

// connect gives the connection, making one if there is none.
func (a *agent) connect(ctx context.Context, limit time.Duration) (*agentclient.Client, error) {
	ctx, cancel := timeouts.Within(ctx, limit)
	defer cancel()
	step := "answer"
	for ctx.Err() == nil {
		select {
		case a.lock <- struct{}{}:
		case <-ctx.Done():
			continue
		}
		var err error
		if !a.connected() {
			step, err = a.dial(ctx)
		}
		client := a.client
		<-a.lock
		if err == nil {
			return client, nil
		}
		if _, refused := errors.AsType[*problem.Error](err); refused && step == stepHello && ctx.Err() == nil {
			return nil, err
		}
		select {
		case <-a.gone:
			return nil, problem.New(problem.Unavailable, "it crashed or powered off before its agent could %s", step)
		case <-a.network.Done():
			return nil, problem.New(problem.Unavailable, "the process that carries its network has ended").Next("try again; `sbx logs %s` may say why", a.hello.Hostname)
		case <-time.After(5 * time.Millisecond):
		}
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, problem.New(problem.Timeout, "its agent did not %s within %s", step, timeouts.Scale(limit))
	}
	return nil, context.Cause(ctx)
}

func (a *agent) connected() bool {
	if a.client == nil {
		return false
	}
	select {
	case <-a.client.Done():
		return false
	default:
		return true
	}
}

const stepHello = "set the clock, the name and the environment"

// dial also names the step that it got to.
func (a *agent) dial(ctx context.Context) (step string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-a.gone:
			cancel()
		case <-ctx.Done():
		}
	}()
	conn, err := a.network.DialGuest(ctx, link.AgentPort)
	if err != nil {
		return "answer on the network", err
	}
	client, err := agentclient.Connect(ctx, conn, a.key)
	if err != nil {
		conn.Close()
		return "accept the supervisor's key", err
	}
	welcome, err := client.Hello(ctx, a.hello)
	if err != nil {
		client.Close()
		return stepHello, err
	}
	for _, warning := range welcome.Warnings {
		progress.Notice(ctx, "in %s: %s", a.hello.Hostname, warning)
	}
	a.client = client
	return "", nil
}

// setClock corrects the guest's clock, and so also shows whether the agent answers.
func (a *agent) setClock(ctx context.Context) (*agentclient.Client, error) {
	ctx, cancel := timeouts.Within(ctx, answerLimit)
	defer cancel()
	client, err := a.connect(ctx, answerLimit)
	if err != nil {
		return nil, err
	}
	return client, client.SetClock(ctx)
}
