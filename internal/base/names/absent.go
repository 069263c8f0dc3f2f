package names

import "sbx/internal/base/problem"

// NoWorkspace is also the answer for one that the caller may not see, so the two must read the same everywhere.
func NoWorkspace(name string) error {
	return problem.New(problem.NotFound, "there is no workspace named %q", name).Next("`sbx ls` lists them, and `sbx create` makes one")
}
