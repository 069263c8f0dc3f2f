package e2e

import (
	"testing"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
)

func driveTemplate(t *testing.T, template, cases string) {
	rig.Long(t)
	if python := rig.Python(t, "python"); outside.Alone(t, template) {
		h := rig.New(t).WithE2B()
		h.Output(h.Tool(python, rig.Absolute(t, "python", "e2b_templates.py"), cases))
		rig.Equal(t, "what is left", h.States(), "")
	}
}

func TestE2BWithTheInterpreterSDK(t *testing.T) {
	driveTemplate(t, "code-interpreter-v1", "Interpreter")
}

func TestE2BWithTheDesktopSDK(t *testing.T) { driveTemplate(t, "desktop", "Desktop") }
