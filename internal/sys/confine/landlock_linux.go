// Package confine has what the processes that confine themselves with Landlock have in common.
package confine

import (
	"os"

	"github.com/landlock-lsm/go-landlock/landlock"
	lowlevel "github.com/landlock-lsm/go-landlock/landlock/syscall"

	"sbx/internal/base/problem"
)

// Readable lets a process read and run a file, or all in a directory. It passes over a path that is missing or out of reach.
func Readable(path string) landlock.Rule {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return landlock.ROFiles()
	case info.IsDir():
		return landlock.RODirs(path).IgnoreIfMissing()
	}
	return landlock.ROFiles(path).IgnoreIfMissing()
}

// CheckLandlock says whether the kernel has Landlock.
func CheckLandlock() error {
	if _, err := lowlevel.LandlockGetABIVersion(); err != nil {
		return problem.New(problem.Unavailable, "this kernel has no Landlock (%s)", err.Error()).
			Next("use Linux 5.13 or later, with landlock in its lsm= list; in a container, allow the landlock_* system calls")
	}
	return nil
}
