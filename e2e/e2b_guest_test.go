package e2e

import (
	"testing"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
)

func guestCases(t *testing.T, python string, classes ...string) {
	t.Helper()
	if outside.Alone(t, "e2b-base") {
		h := rig.New(t).WithE2B()
		h.Output(h.Tool(python, append([]string{rig.Absolute(t, "python", "e2b_guest.py")}, classes...)...))
	}
}

func TestE2BCommandsAndFiles(t *testing.T) {
	t.Parallel()
	guestCases(t, rig.Python(t, "python"))
}

func TestE2BCommandsAndFilesWithTheOldestSDK(t *testing.T) {
	t.Parallel()
	guestCases(t, rig.OldPython(t), rig.Effort([]string{"Commands.test_failure", "Commands.test_terminal", "Watches"}, nil)...)
}

func TestE2BCommandsAndFilesInJavaScript(t *testing.T) {
	t.Parallel()
	node := rig.Need(t, "node")
	rig.Need(t, rig.Absolute(t, "js", "node_modules", ".bin", "tsc")) // which comes with the SDK
	if outside.Alone(t, "e2b-base") {
		h := rig.New(t).WithE2B()
		rig.Equal(t, "the script", h.Output(h.Tool(node, rig.Absolute(t, "js", "guest.js"))), "done")
	}
}
