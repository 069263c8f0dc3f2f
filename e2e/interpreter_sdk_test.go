package e2e

import (
	"testing"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
)

func TestTheInterpreterWithTheJavaScriptSDK(t *testing.T) {
	rig.Long(t)
	node := rig.Need(t, "node")
	rig.Need(t, rig.Absolute(t, "js", "node_modules", ".bin", "tsc")) // which comes with the SDK
	if outside.Alone(t, "e2b-base", "code-interpreter-v1") {
		h := rig.New(t).WithE2B()
		rig.Equal(t, "the script", h.Output(h.Tool(node, rig.Absolute(t, "js", "interpreter.js"))), "done")
		rig.Equal(t, "what is left", h.States(), "")
	}
}
