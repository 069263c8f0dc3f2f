package names

import (
	"strings"

	"sbx/internal/base/problem"
)

// CheckSession has the rule of [CheckSnapshot], and refuses a number, which would be taken for an ID.
func CheckSession(name string) error {
	if name != "" && strings.Trim(name, "0123456789") == "" {
		return problem.New(problem.Invalid, "%.40q cannot name a session, because it looks like an ID", name).Next("put a letter in it")
	}
	return check("session", name)
}
