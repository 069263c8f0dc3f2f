package layout

import (
	"io/fs"
	"os"
	"syscall"

	"sbx/internal/base/problem"
)

// Prepare makes the state directory, for its owner's eyes alone.
func (h Home) Prepare() error {
	err := os.MkdirAll(string(h), 0o700)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(string(h))
	}
	if err != nil {
		return problem.New(problem.Unavailable, "the state directory cannot be made: %w", err).Next("set SBX_HOME to a directory of your own")
	}
	// Under sudo, root would leave files there that the owner cannot remove.
	if int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return problem.New(problem.Unavailable, "the state directory %s belongs to another user", h).Next("run sbx as that user, or set SBX_HOME to a directory of your own")
	}
	if info.Mode().Perm() == 0o700 {
		return nil
	}
	// Closing a directory that others use for their own ends, such as /tmp, would break them.
	entries, err := os.ReadDir(string(h))
	if _, ours := os.Lstat(h.DaemonLock()); err == nil && ours != nil && (len(entries) > 1 || len(entries) == 1 && entries[0].Name() != "lost+found") {
		return problem.New(problem.Unavailable, "%s holds other files and is open to other users", h).Next("set SBX_HOME to a new or empty directory")
	}
	return os.Chmod(string(h), 0o700)
}
