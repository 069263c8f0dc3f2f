package patch

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"gvisor.dev/gvisor/pkg/sentry/hostmm"
)

func TestHostmmIsNotInitializedUntilAsked(t *testing.T) {
	if hostmm.HaveProcessMemoryBarrier() || hostmm.HaveGlobalMemoryBarrier() {
		t.Fatal("hostmm's initializer ran")
	}
	if findBarriers(); !hostmm.HaveGlobalMemoryBarrier() {
		t.Fatal("hostmm does not know of the host's global barrier")
	}
}

func TestDeciderHasSystrapsLayout(t *testing.T) {
	if decider.backoffs != [2]int{2, 2} || decider.decide == nil {
		t.Fatalf("systrap's state has moved: backoffs %v, function %p", decider.backoffs, decider.decide)
	}
	if name := runtime.FuncForPC(reflect.ValueOf(decider.decide).Pointer()).Name(); !strings.HasSuffix(name, "systrap.sentryOffStubOff") {
		t.Fatalf("systrap starts in %s", name)
	}
}
