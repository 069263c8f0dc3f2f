package supervisor

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestACaptureDoesNotTimeASessionOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &supervisor{ending: t.Context()}
		done := s.lendLock()
		ctx, cancel := s.whileStarting(time.Second)
		defer cancel()
		time.Sleep(time.Hour)
		done()
		if time.Sleep(time.Millisecond); ctx.Err() != nil {
			t.Error("the session was given up while its guest was frozen")
		}
		if <-ctx.Done(); !errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			t.Errorf("it ended with %v", context.Cause(ctx))
		}
	})
}
