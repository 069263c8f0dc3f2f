package supervisor

import (
	"context"
	"os"
	"slices"

	"sbx/internal/base/fault"
	"sbx/internal/base/progress"
	"sbx/internal/sys/durable"
	"sbx/workspace/internal/supervisorapi"
)

func (s *supervisor) set(ctx context.Context, to supervisorapi.Settings) error {
	if err := fault.At("set"); err != nil {
		return err
	}
	if err := os.Rename(s.Dir.NextRecord(), s.Dir.Record()); err != nil {
		return err
	}
	changed := !slices.Equal(s.Env, to.Env)
	s.Env, s.record.OnStart = to.Env, to.OnStart
	if changed && (s.checkHealth() != nil || s.greetAgain() != nil) {
		progress.Notice(ctx, "the agent of %s did not answer, so its variables change only at its next start", s.Name)
	}
	return durable.Sync(string(s.Dir))
}
