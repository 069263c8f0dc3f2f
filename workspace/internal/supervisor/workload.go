package supervisor

import (
	"context"

	"sbx/internal/state/workload"
	"sbx/pkg/api"
)

// publishWorkload leaves the last list standing if it fails, and none for an agent that is too old to give one.
func (s *supervisor) publishWorkload(ctx context.Context) {
	agent, err := s.agent.connect(ctx, answerLimit)
	if err != nil {
		return
	}
	var w api.Workload
	if w.Processes, err = agent.Processes(ctx); err == nil && s.ending.Err() == nil {
		_ = workload.Write(s.Dir, w)
	}
}
