package gitsync

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"sbx/gitsync/internal/lfs"
	"sbx/internal/base/progress"
)

// nested gives a working tree with the submodule "lib/mid dle", which has the submodule "inner".
func nested(t *testing.T) string {
	root := fixture(t)
	sh(t, root, `git init -q -b main mid; cd mid; git submodule -q add ../team/app.git inner; git commit -qm mid
		git init -q -b main ../top; cd ../top; git submodule -q add ../mid 'lib/mid dle'; git submodule -q update --init --recursive; git commit -qm top`)
	return root + "/top"
}

func pullAll(t *testing.T, host, dir string) []Move {
	t.Helper()
	moves, err := exchangeWith(t, host, dir).Pull(t.Context())
	check(t, err)
	if left := unsaved(t, Repo{Dir: dir}); left != "" {
		t.Errorf("%q is left", left)
	}
	if left, err := Guest(here).FindWork(t.Context(), Repo{Dir: dir}); err != nil || len(left) > 0 {
		t.Errorf("rm would find %q, %v", left, err)
	}
	return moves
}

const commitInAll = `for dir in 'lib/mid dle/inner' 'lib/mid dle' .; do git -C "$dir" commit -qa --allow-empty -m "work in $dir"; done; `

func TestPullTakesSubmodules(t *testing.T) {
	t.Parallel()
	host := nested(t)
	dir := checkOut(t, host, "").dir
	if moves := pullAll(t, host, dir); len(moves) != 1 {
		t.Errorf("submodules without work were pulled: %v", moves)
	}
	sh(t, dir, commitInAll)
	moves := pullAll(t, host, dir)
	if moves[0].Repository != "" || moves[len(moves)-1].Repository != host+"/lib/mid dle/inner" {
		t.Errorf("got %v", moves)
	}
	const take = `git merge -q sbx/w/main; git submodule -q update --recursive --no-fetch; git -C 'lib/mid dle/inner' log -1 --format=%s`
	expect(t, host, take, "work in lib/mid dle/inner")
	if moves := pullAll(t, host, dir); len(moves) != 0 {
		t.Errorf("a second pull gives %v", moves)
	}

	// A clone without the submodules gets them too, although they are saved by now.
	plain := t.TempDir()
	sh(t, plain, `git clone -q "$1" .`, host)
	pullAll(t, plain, dir)
	expect(t, plain, `git status --porcelain; for repo in .git/sbx/modules/*; do git -C "$repo" fsck 2>/dev/null; git -C "$repo" log -1 --format=%s sbx/w/HEAD; done | sort`,
		"work in lib/mid dle\nwork in lib/mid dle/inner")
}

func TestABrokenRepositoryWithinDoesNotStopAPull(t *testing.T) {
	t.Parallel()
	host := fixture(t) + "/app"
	dir := checkOut(t, host, "").dir
	sh(t, dir, `git commit -q --allow-empty -m work; echo tmp >.git/info/exclude
		for name in index objects sound; do git init -q -b main tmp/$name; git -C tmp/$name commit -q --allow-empty -m $name; done
		echo x >tmp/index/.git/index; rm -rf tmp/objects/.git/objects/??`)
	var notices string
	_, err := exchangeWith(t, host, dir).Pull(progress.With(t.Context(), func(e progress.Event) { notices += e.Notice }))
	check(t, err)
	expect(t, host, "git log -1 --format=%s sbx/w/trunk; git -C .git/sbx/modules/*sound.git log --format=%s sbx/w/main", "work\nsound")
	if !strings.Contains(notices, `tmp/index" was left out`) || !strings.Contains(notices, `tmp/objects" was left out`) {
		t.Errorf("it says %q", notices)
	}
}

func TestPullTakesCommitsThatAreOnNoBranch(t *testing.T) {
	t.Parallel()
	host := nested(t)
	dir := checkOut(t, host, "").dir
	// The submodules' commits are left with nothing but the parent's branch to name them.
	sh(t, dir, `git switch -qc side; `+commitInAll+`git switch -q main; git submodule -q update --recursive --no-fetch
		git tag tagged "$(git commit-tree -m tagged -p HEAD HEAD^{tree})"
		git worktree add -q --detach "$1"; git -C "$1" commit -q --allow-empty -m linked`, t.TempDir())
	pullAll(t, host, dir)
	expect(t, host, `git for-each-ref --format='%(subject)' --sort=subject refs/sbx/kept; git tag
		git merge -q sbx/w/side; git submodule -q update --recursive --no-fetch; git -C 'lib/mid dle/inner' log -1 --format=%s`, "linked\ntagged\nwork in lib/mid dle/inner")

	plain := t.TempDir()
	sh(t, plain, `git clone -q "$1" .`, host)
	pullAll(t, plain, dir)
	expect(t, plain, `git -C .git/sbx/modules/*inner.git for-each-ref --format='%(subject)' refs/sbx/kept`, "work in lib/mid dle/inner")
}

// rm advises a pull for each of these.
func TestPullTakesAllTheCommitsThatRmFinds(t *testing.T) {
	t.Parallel()
	host := nested(t)
	dir := checkOut(t, host, "").dir
	sh(t, dir, `work() { git -C "$1" commit -q --allow-empty -m "work $2"; }
		git tag -a -m 'work in a tag' v9; git notes add -m note
		git switch -q --detach; work . 'left behind'; git switch -q main 2>/dev/null
		git init -q --bare "$1"; git remote add near "$1"; git push -q near "$(git commit-tree -m 'work pushed in the guest' HEAD^{tree}):refs/heads/x"
		git submodule -q add "$2" gone; work gone 'in a removed submodule'; git rm -qf gone
		echo vendor >.gitignore; git add .gitignore; git commit -qm ignore; git init -q vendor; work vendor 'in a clone'
		pinned='lib/mid dle'; work "$pinned" 'that is pinned'; git commit -qam pin; git -C "$pinned" commit -q --amend --allow-empty -m amended; git commit -qam again`,
		t.TempDir(), host+"/../team/app.git")
	pullAll(t, host, dir)
	expect(t, host, `for repo in . 'lib/mid dle' .git/sbx/modules/*; do git -C "$repo" for-each-ref --format='%(subject)'; done | sed -n 's/^work //p' | sort -u`,
		"in a clone\nin a removed submodule\nin a tag\nleft behind\npushed in the guest\nthat is pinned")
}

func TestPullOfAShallowSubmodule(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	host := root + "/app"
	dir := checkOut(t, host, "").dir
	sh(t, dir, `git submodule -q add --depth 1 "file://$1/team/app.git" new; git -C new commit -q --allow-empty -m work; git commit -qam added`, root)
	pullAll(t, host, dir)
	expect(t, host, "git rev-parse --is-shallow-repository; git -C .git/sbx/modules/new.git log --format=%s sbx/w/trunk", "false\nwork\nthird")
}

func TestAGuestsPathsReachOnlySubmodules(t *testing.T) {
	t.Parallel()
	host := nested(t)
	sh(t, host, `git init -q private; ln -s ../app linked; mkdir empty
		for path in linked empty; do git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),$path" 2>/dev/null; done`)
	e := exchangeWith(t, host, "/unused")
	for _, name := range []string{"private", "linked", "empty", "../app", host + "/../app", "lib", "lib/mid dle/..", "lib/mid dle/../../private", "", ".", "..", "-x", strings.Repeat("é/", 900)} {
		if got := e.checkedOut(t.Context(), name); got != "" {
			t.Errorf("%.50q leads to %s", name, got)
		}
		dir, err := e.storeFor(t.Context(), name)
		if file, inside := strings.CutPrefix(dir, host+"/.git/sbx/modules/"); err != nil || !inside || strings.Contains(file, "/") {
			t.Errorf("%.50q is stored in %s, %v", name, dir, err)
		}
	}
}

// storeLarge commits a file as git-lfs would, which the tests do not need.
const storeLarge = `large() {
	oid=$(seq $2 | sha256sum | cut -c-64); store=$(git rev-parse --git-common-dir)/lfs/objects/$(echo $oid | sed 's|\(..\)\(..\).*|\1/\2|')
	mkdir -p $store; seq $2 >$store/$oid; echo '*.bin filter=lfs' >.gitattributes
	printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n' $oid $(wc -c <$store/$oid) >$1; git add .; git commit -qm $1
}; `

func TestPullTakesLargeFiles(t *testing.T) {
	t.Parallel()
	host := nested(t)
	dir := checkOut(t, host, "").dir
	sh(t, dir, storeLarge+`(cd 'lib/mid dle'; large a.bin 300); large a.bin 100; large a.bin 20000; git rm -q .gitattributes; git commit -qm plain`)
	const damage = "sed -i s/^17$/$1/ $(find .git/lfs -type f -size +9)"
	sh(t, dir, damage, "x7")
	_, err := exchangeWith(t, host, dir).Pull(t.Context())
	expectProblem(t, err, "hash", "git lfs fsck")
	if left := unsaved(t, Repo{Dir: dir}); !strings.Contains(left, "main (3)") {
		t.Errorf("without their content, the commits give %q", left)
	}
	sh(t, dir, strings.Replace(damage, "^17", "^x7", 1), "17")
	pullAll(t, host, dir)
	const stored = `find "$(git rev-parse --git-common-dir)/lfs" -type f -exec tail -qn1 {} + | sort -n | xargs`
	expect(t, host, stored+"; cd 'lib/mid dle'; "+stored, "100 20000\n300")
}

func TestAGuestsListOfLargeFiles(t *testing.T) {
	t.Parallel()
	line := func(size any, c string) string {
		return fmt.Sprintf("  %v ./%s\n", size, lfs.Pointer{OID: strings.Repeat(c, 64)}.Path("."))
	}
	listing := line(5, "a") + line(-1, "b") + line("99999999999999999999", "c") + line(1, "G") + "3 ../../" + strings.Repeat("d", 64) + "\n1 ./x\n\n9 total\n"
	want := []lfs.Pointer{{OID: strings.Repeat("a", 64), Size: 5}}
	if got, more := missingLargeFiles(listing, t.TempDir()); more || !slices.Equal(got, want) {
		t.Errorf("got %v, %t", got, more)
	}
	if got, more := missingLargeFiles(listing+line(maxLargeBytes, "e"), t.TempDir()); !more || !slices.Equal(got, want) {
		t.Errorf("beyond the limit, got %v, %t", got, more)
	}
}
