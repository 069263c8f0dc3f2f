package debian

import "syscall"

// The macOS client links this package for `template inspect`, and builds no template.
func ownMounts() *syscall.SysProcAttr { return nil }
