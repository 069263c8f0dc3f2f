package store

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
)

const (
	scratchLink   = "scratch"
	scratchPrefix = "sbx-build-"
	scratchRoom   = 1 << 30
)

// Scratch makes a directory for the build's programs to work in, and deletes
// it afterwards, or at the next build if this one is killed. A job has one.
//
// It is outside the cache because a rootless build runs under subordinate IDs,
// which cannot enter a private home, and because apt and fakechroot trip over
// unusual characters in paths. Every user can read it.
func (j *Job) Scratch() (string, error) {
	parent, err := ScratchParent()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(parent, scratchPrefix+strings.ToLower(rand.Text()[:12]))
	// The link comes first, so that no kill leaves a directory that nothing names.
	if err := os.Symlink(dir, filepath.Join(j.work, scratchLink)); err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// ScratchParent chooses the temporary directory that builds work in.
func ScratchParent() (string, error) {
	var faults []string
	for _, dir := range []string{os.Getenv("TMPDIR"), "/var/tmp", "/tmp"} {
		if dir == "" {
			continue
		}
		resolved, fault := vetScratchParent(dir)
		if fault == "" {
			return resolved, nil
		}
		faults = append(faults, dir+" "+fault)
	}
	return "", problem.New(problem.Unavailable, "no temporary directory is fit for a build: %s", strings.Join(faults, "; ")).
		Next("set TMPDIR to a directory with 1 GiB free that every user can enter and that allows programs to run")
}

// noExec is Linux's ST_NOEXEC. Package unix lacks it on the systems that are only clients.
const noExec = 8

func vetScratchParent(dir string) (resolved, fault string) {
	dir, err := filepath.EvalSymlinks(dir)
	var fs unix.Statfs_t
	switch {
	case err != nil || !filepath.IsAbs(dir) || unix.Access(dir, unix.W_OK) != nil || unix.Statfs(dir, &fs) != nil:
		return "", "is not a writable directory"
	case strings.ContainsFunc(dir, isUnusual):
		return "", "has unusual characters in its path"
	case fs.Flags&noExec != 0:
		return "", "is mounted noexec"
	case fs.Bavail*uint64(fs.Bsize) < scratchRoom:
		return "", "has less than 1 GiB free"
	}
	for up := dir; up != "/"; up = filepath.Dir(up) {
		if info, err := os.Stat(up); err != nil || info.Mode()&0o001 == 0 {
			return "", "is closed to other users"
		}
	}
	return dir, ""
}

func isUnusual(r rune) bool {
	plain := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !plain && !strings.ContainsRune("/._-", r)
}

// findScratch gives the scratch directory that work names. Once a reboot has
// emptied the temporary directory anyone may take that name, so it must be ours.
func findScratch(work string) (string, bool) {
	dir, err := os.Readlink(filepath.Join(work, scratchLink))
	if err != nil || !strings.HasPrefix(filepath.Base(dir), scratchPrefix) {
		return "", false
	}
	info, err := os.Lstat(dir)
	return dir, err == nil && info.IsDir() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

func removeScratch(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	// A killed rootless build leaves files that belong to subordinate IDs. The
	// helper has those IDs but not ours, so it fails on the top level, and the
	// second attempt is the judge.
	_ = exec.Command("mmdebstrap", "--unshare-helper", "rm", "-rf", "--one-file-system", dir).Run()
	if err := os.RemoveAll(dir); err != nil {
		return problem.From(fmt.Errorf("remove what an interrupted build left: %w", err)).
			Next("run `sudo rm -r %s`", dir)
	}
	return nil
}
