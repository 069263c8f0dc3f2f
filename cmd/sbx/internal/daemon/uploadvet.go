package daemon

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/config"

	"sbx/gitsync"
	"sbx/internal/base/problem"
)

// A vet makes a token's upload safe for one use. top is the upload, and path what the request names in it.
type vet func(top, path string) error

func unsafeUpload(top, path, why string) error {
	within, _ := filepath.Rel(filepath.Dir(top), path) // it is inside
	return problem.New(problem.Invalid, "%.200q in the upload %s", within, why).Next("let sbx itself send it, as `sbx create --repo PATH` does")
}

// vetContext has nothing to do: a build reads its context as it would a stranger's repository.
func vetContext(string, string) error { return nil }

func vetImage(top, path string) error { return refuseLinks(top, path) }

func refuseLinks(top, dir string) error {
	return filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() && !e.Type().IsRegular() {
			err = unsafeUpload(top, path, "is neither a file nor a directory")
		}
		return err
	})
}

// vetRepository leaves nothing by which the host's git would read another directory or run a program.
// The working tree keeps its links, which git stores and does not follow.
func vetRepository(top, path string) error {
	if isGitDir(top) && path == top {
		return scrub(top, top) // which also removes any .git in it
	}
	if within, _ := filepath.Rel(top, path); slices.Contains(strings.Split(within, "/"), ".git") {
		return unsafeUpload(top, path, "is inside a repository's own directory")
	}
	// git looks for a repository in each directory from where it is run upwards.
	checkAbove := func(dir string) error {
		for ; len(dir) >= len(top); dir = filepath.Dir(dir) {
			if isGitDir(dir) {
				return unsafeUpload(top, dir, "is both a repository and part of a working tree")
			}
		}
		return nil
	}
	return errors.Join(checkAbove(path), filepath.WalkDir(top, func(at string, e fs.DirEntry, err error) error {
		switch {
		case err != nil || e.Name() != ".git":
			return err
		case !e.IsDir():
			return unsafeUpload(top, at, "points to a repository elsewhere")
		}
		if err := errors.Join(checkAbove(filepath.Dir(at)), scrub(top, at)); err != nil {
			return err
		}
		return fs.SkipDir
	}))
}

func isGitDir(dir string) bool {
	has := func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}
	return has("HEAD") && (has("objects") || has("commondir"))
}

// scrub keeps a repository's history, its index and a few settings. Hooks, alternates and all that git may learn later go.
func scrub(top, gitDir string) error {
	kept := []string{"HEAD", "config", "objects", "refs", "packed-refs", "reftable", "shallow", "index", "lfs"}
	entries, err := os.ReadDir(gitDir)
	for _, e := range entries {
		if !slices.Contains(kept, e.Name()) && !strings.HasPrefix(e.Name(), "sharedindex.") {
			err = errors.Join(err, os.RemoveAll(filepath.Join(gitDir, e.Name())))
		}
	}
	if err := errors.Join(err, refuseLinks(top, gitDir)); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(gitDir, "objects", "info")); err != nil {
		return err
	}
	return scrubConfig(filepath.Join(gitDir, "config"))
}

func scrubConfig(path string) error {
	theirs, ours := config.New(), config.New()
	if info, err := os.Stat(path); err == nil && info.Size() < 1<<20 {
		text, _ := os.ReadFile(path)
		_ = config.NewDecoder(bytes.NewReader(text)).Decode(theirs) // what cannot be read is left out
	}
	plain := func(value string) bool {
		return value != "" && !strings.ContainsFunc(value, func(r rune) bool { return r < ' ' })
	}
	for _, key := range [][2]string{
		{"core", "repositoryformatversion"}, {"core", "bare"}, {"core", "filemode"}, {"extensions", "objectformat"}, {"extensions", "refstorage"}, {"user", "name"}, {"user", "email"},
	} {
		if value := theirs.Section(key[0]).Option(key[1]); plain(value) {
			ours.Section(key[0]).SetOption(key[1], value)
		}
	}
	if origin := theirs.Section("remote").Subsection("origin").Option("url"); plain(origin) && !gitsync.IsOnHost(origin) {
		ours.Section("remote").Subsection("origin").SetOption("url", origin).SetOption("fetch", "+refs/heads/*:refs/remotes/origin/*")
	}
	var text bytes.Buffer
	err := config.NewEncoder(&text).Encode(ours)
	// Another create may be reading it.
	return errors.Join(err, os.WriteFile(path+".next", text.Bytes(), 0o600), os.Rename(path+".next", path))
}
