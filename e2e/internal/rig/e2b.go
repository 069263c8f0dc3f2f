package rig

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// OldPython gives the interpreter of the environment that scripts/test makes from e2e/python/requirements-old.txt.
func OldPython(t testing.TB) string {
	t.Helper()
	return Need(t, Absolute(t, "..", "bin", "python-old", "bin", "python"))
}

// Absolute gives the path of something below e2e/, for a command that runs elsewhere.
func Absolute(t testing.TB, parts ...string) string {
	t.Helper()
	dir, err := os.Getwd()
	Must(t, err)
	if filepath.Base(filepath.Dir(dir)) == "e2e" {
		dir = filepath.Dir(dir)
	}
	return filepath.Join(dir, filepath.Join(parts...))
}

// WithE2B gives the same host with the variables that `sbx e2b env` prints, and with $SBX naming the program.
// An SDK that lacks one of them calls a public service, so the test must be where nothing can leave.
func (h *Host) WithE2B(args ...string) *Host {
	h.T.Helper()
	if os.Getenv("SBX_TEST_OUTSIDE") == "" {
		h.T.Fatal("an E2B SDK runs only in a network namespace; call outside.Alone first")
	}
	sub := h.With("SBX="+h.Program, "PYTHONDONTWRITEBYTECODE=1")
	sub.Env = slices.DeleteFunc(sub.Env, func(entry string) bool { return strings.HasPrefix(entry, "E2B_") })
	for name, value := range JSON[map[string]string](h, append([]string{"e2b", "env"}, args...)...) {
		sub.Env = append(sub.Env, name+"="+value)
	}
	return sub
}
