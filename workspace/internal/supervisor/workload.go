package supervisor

import (
	"context"

	"sbx/internal/state/workload"
	"sbx/pkg/api"
)

// publishWorkload leaves the last list standing if it fails.
func (s *supervisor) publishWorkload(ctx context.Context) {
	agent, err := s.agent.connect(ctx, answerLimit)
	if err != nil {
		return
	}
	var w api.Workload
	if w.Processes, err = agent.Processes(ctx); err != nil {
		return
	}
	if len(s.record.Services) > 0 {
		w.Services, _ = agent.Services(ctx) // Without them, the view still has their names.
	}
	if s.ending.Err() == nil {
		_ = workload.Write(s.Dir, w)
	}
}
