package tools

import (
	"regexp"
	"sync"
)

// pattern compiles at the first use, and so not at the start of every sbx process.
func pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
