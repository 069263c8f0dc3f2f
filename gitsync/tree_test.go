package gitsync

import (
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/proto/gitindex"
)

func TestHostileTrees(t *testing.T) {
	repo := t.TempDir()
	sh(t, repo, "git init -q --bare -b main")
	store := func(kind, content string) string {
		path := filepath.Join(repo, "object")
		check(t, os.WriteFile(path, []byte(content), 0o600))
		return sh(t, repo, `git hash-object -w --literally -t "$1" object`, kind)
	}
	entry := func(mode, name, hash string) string {
		raw, err := hex.DecodeString(hash)
		check(t, err)
		return mode + " " + name + "\x00" + string(raw)
	}
	outside := t.TempDir()
	blob := store("blob", "payload")
	dir := store("tree", entry("100755", "x", blob))
	bomb := store("tree", entry("120000", "x", store("blob", strings.Repeat("x", maxPath))))
	for range 6 {
		var entries string
		for i := range 10 {
			entries += entry("40000", fmt.Sprint(i), bomb)
		}
		bomb = store("tree", entries)
	}

	for _, c := range []struct{ tree, why string }{
		{entry("40000", ".git", dir), "git's own"},
		{entry("40000", "a", store("tree", entry("100644", ".GiT", blob))), "git's own"},
		{entry("100644", ".git/hooks/x", blob), "leaves"},
		{entry("40000", "..", dir), "leaves"},
		{entry("100644", "../x", blob), "leaves"},
		{entry("100644", outside+"/x", blob), "leaves"},
		{entry("120000", "a", store("blob", outside)) + entry("40000", "a", dir), "twice"},
		{entry("120000", "a", store("blob", "")), "impossible target"},
		{entry("100644", strings.Repeat("n", 256), blob), "too long"},
		{entry("40000", "bomb", bomb), "limit"},
	} {
		sh(t, repo, `git update-ref refs/heads/main "$(git commit-tree -m hostile "$1")"`, store("tree", c.tree))
		refuse(t, repo, "", problem.Invalid, c.why)
	}
	expect(t, outside, "ls -A", "")
}

func TestLargeFilesAndTheirDeltas(t *testing.T) {
	root := t.TempDir()
	sh(t, root, "git init -q; seq 1400000 >big; git add .; git commit -qm first; sed -i 1000d big; git commit -qam second")
	for _, rev := range []string{"HEAD", "HEAD~"} {
		r := checkOut(t, root, sh(t, root, `git rev-parse "$1"`, rev))
		expect(t, r.dir, "git hash-object big", sh(t, root, `git rev-parse "$1:big"`, rev))
	}
}

func TestRestampHidesNoChange(t *testing.T) {
	root := t.TempDir()
	sh(t, root, "git init -q; echo a >a; echo b >b; git add .; git commit -qm first")
	dir := checkOut(t, root, "").dir
	// The two have the same size and time.
	sh(t, dir, "mv a c; mv b a; mv c b")
	check(t, gitindex.Restamp(dir))
	expect(t, dir, "git diff --name-only", "a\nb")
}
