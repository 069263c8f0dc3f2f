package supervisor

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/agentproto"
	"sbx/workspace/internal/supervisorapi"
)

// servicesGrace is how long a boot waits for the services. One must get into a workspace to mend them.
const servicesGrace = time.Minute

// startServicesAfterBoot comes before the start commands, which count on the services.
func (s *supervisor) startServicesAfterBoot(ctx context.Context) {
	if len(s.record.Services) == 0 {
		return
	}
	waiting, cancel := timeouts.Within(ctx, servicesGrace)
	defer cancel()
	err := s.controlServices(waiting, agentproto.ServiceCall{Op: agentproto.ServicesStart})
	if failure, ok := errors.AsType[*serviceFailure](err); ok {
		tellOfService(ctx, failure.news)
	} else if err != nil {
		progress.Notice(ctx, "the services are not all ready yet; `sbx service ls %s` shows how far they are", s.Name)
	}
}

func (s *supervisor) serveServices(c *supervisorapi.Channel, call agentproto.ServiceCall) error {
	defer s.usage.enter()()
	s.admit()
	ctx := progress.With(c.WhileOpen(s.ending), func(e progress.Event) {
		_ = c.Send(supervisorapi.Reply{Progress: &e}) // the caller may have gone
	})
	ended := s.Audit.Command("", slices.Concat([]string{"service", call.Op}, call.Names))
	err := s.controlServices(ctx, call)
	if _, failed := errors.AsType[*serviceFailure](err); failed {
		ended(1, nil)
		return problem.New(problem.Unavailable, "%v", err).Next("`sbx logs %s --service SERVICE` has more of its output", s.Name)
	}
	ended(0, err)
	return err
}

// controlServices passes the agent's news on. The agent goes on with the call if ctx ends.
func (s *supervisor) controlServices(ctx context.Context, call agentproto.ServiceCall) error {
	news, output := io.Pipe()
	defer news.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, err := s.runner(agentproto.Command{})(ctx, call.Argv(), output)
		output.CloseWithError(err)
	}()
	lines := bufio.NewScanner(io.LimitReader(news, maxShown))
	for lines.Scan() {
		var n agentproto.ServiceNews
		if json.Unmarshal(lines.Bytes(), &n) != nil {
			continue
		}
		switch {
		case n.Fatal:
			return &serviceFailure{n}
		case n.Trouble != "":
			tellOfService(ctx, n)
		default:
			progress.Step(ctx, "%s", n.Step)
		}
	}
	return errors.Join(context.Cause(ctx), lines.Err())
}

type serviceFailure struct{ news agentproto.ServiceNews }

func (f *serviceFailure) Error() string {
	if len(f.news.Output) == 0 {
		return f.news.Trouble
	}
	return f.news.Trouble + ":\n    " + strings.Join(f.news.Output, "\n    ")
}

// tellOfService makes a notice of each line, since a boot passes nothing else on.
func tellOfService(ctx context.Context, news agentproto.ServiceNews) {
	progress.Notice(ctx, "%s", news.Trouble)
	for _, line := range news.Output {
		progress.Notice(ctx, "  %s", line)
	}
}

// exemptServices keeps the services' traffic among themselves from the host's proxy.
func exemptServices(env []string, services []agentproto.Service) []string {
	if len(services) == 0 {
		return env
	}
	exempt := []string{link.Services.String()}
	for _, service := range services {
		exempt = append(exempt, service.Names...)
	}
	env = slices.Clone(env)
	for i, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); strings.EqualFold(name, "no_proxy") && value != "*" {
			env[i] += "," + strings.Join(exempt, ",")
		}
	}
	return env
}
