package gitsync

import (
	"context"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"sbx/internal/state/checkouts"
)

// workPrelude has the short words of the cases. ../origin.git stands in for what is behind the broker.
// A later date is that of a commit made some time after the clone.
const workPrelude = `export GIT_COMMITTER_DATE="$(($(date +%s) + 60)) +0000"
commit() { echo "$1" >>"${2:-README}"; git add "${2:-README}"; git commit -qm "$1"; }
push() { git push -q "$top/../origin.git" "$@"; git fetch -q "$top/../origin.git" '+refs/heads/*:refs/remotes/origin/*'; }
bare() { git init -q --bare ../inside.git; }
quiet() { "$@" >/dev/null 2>&1; }
nest() { git clone -q "$top/../origin.git" "$1"; git -C "$1" remote set-url origin https://example.com/lib; }
submodule() {
	git submodule -q add "$top/../origin.git" lib; git -C lib remote set-url origin https://example.com/lib
	git commit -qm lib; push trunk
}
large() {
	oid=$(echo large | sha256sum | cut -c 1-64); at=.git/lfs/objects/$(echo $oid | cut -c 1-2)/$(echo $oid | cut -c 3-4)
	mkdir -p $at; echo large >$at/$oid
	commit "$(printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 6' $oid)" big; push trunk
}
tracked() { git clone -q --bare "$top/../origin.git" "$1"; touch "$1/refs/keep"; git add -f "$1"; git commit -qm fixture; }
fetch() { git init -q build/dep; cd build/dep; git fetch -q "$top/../origin.git" "$(git -C "$top/../origin.git" rev-parse refs/pull/7/head)"; git checkout -q FETCH_HEAD; }
outside() { sed -i "s,' of .*,' of https://example.com/dep," .git/FETCH_HEAD; }
top=$PWD
`

// Each case starts from a clean checkout. It wants the whole report, with "." for the checkout's directory.
var workCases = []struct{ name, do, want string }{
	{"clean", ":", ""},
	{"packed and pruned", "git gc -q", ""},
	{"ignored", "touch a.o; mkdir -p build/x .venv; touch build/x/y .venv/z; echo '*' >.venv/.gitignore; mkdir hollow", ""},
	{"pushed", "commit a; push trunk", ""},
	{"amended and pushed", "commit a; git commit -q --amend -m b; push trunk", ""},
	{"a branch deleted on purpose", "git switch -qc side; commit a; git switch -q trunk; git branch -qD side", ""},
	{"pulled to the host", `commit a; git update-ref refs/sbx/host/x HEAD`, ""},
	{"sent by the host", `commit a; git update-ref refs/remotes/host/trunk HEAD`, ""},
	{"pushed without a tracking ref", "git switch -qc side; commit a; git push -q ../origin.git side", ""},
	{"pushed to another server", "commit a; git remote add up git@example.com:a/b; git update-ref refs/remotes/up/trunk HEAD", ""},

	{"edited, staged, new and deleted", `echo x >>README; echo x >>empty; git add empty; touch 'new "é"'; rm run`, `.: uncommitted changes to README, empty, new "é", run`},
	{"staged, and undone in the tree", "echo x >empty; git add empty; : >empty", ".: uncommitted changes to empty"},
	{"skip-worktree", "git update-index --skip-worktree README empty; echo x >>README", ".: uncommitted changes to README"},
	{"assume-unchanged", `git update-index --assume-unchanged a\ * empty; echo x | quiet tee -a a\ *`, `.: uncommitted changes to a "b" é`},
	{"flags without a change", "git update-index --assume-unchanged README link; git update-index --skip-worktree run", ""},
	{"core.ignoreStat", "git config core.ignoreStat true; commit a; push trunk; echo x >>README", ".: uncommitted changes to README"},
	{"a sparse checkout", "git sparse-checkout set --sparse-index dir.d", ""},
	{"outside a sparse checkout", "git sparse-checkout set dir.d; git config sparse.expectFilesOutsideOfPatterns true; mkdir -p dir/deep; echo x >dir/deep/file", ".: uncommitted changes to dir/deep/file"},
	{"status.showUntrackedFiles", "git config status.showUntrackedFiles no; touch new", ".: uncommitted changes to new"},
	{"info/exclude", "echo notes >.git/info/exclude; touch notes", ".: uncommitted changes to notes"},
	{"core.excludesFile", "echo notes >../excludes; git config core.excludesFile $PWD/../excludes; touch notes", ".: uncommitted changes to notes"},
	{"a file monitor that sees nothing", `printf '#!/bin/sh\nprintf "t\\\\0"' >../monitor; chmod +x ../monitor; git config core.fsmonitor $PWD/../monitor
		git config core.untrackedCache true; git status -s; git status -s; echo x >>README; touch new; test -z "$(git status -s)"`, ".: uncommitted changes to README, new"},
	{"core.fileMode", "git config core.fileMode false; chmod +x README", ".: uncommitted changes to README"},
	{"core.ignoreCase", "git config core.ignoreCase true; touch readme", ".: uncommitted changes to readme"},
	{"core.checkStat", `git config core.checkStat minimal; git config core.trustCtime false; touch -d 2020-01-01 run; git status -s
		echo fals >new; touch -r run new; chmod +x new; mv new run; test -z "$(git status -s)"`, ".: uncommitted changes to run"},
	{"core.worktree", "cp -a . ../twin; git config core.worktree $PWD/../twin; echo x >>README", ".: uncommitted changes to README"},
	{"an unreadable directory", "mkdir secret build; touch secret/work build/x; chmod 0 secret build", ".: uncommitted changes to secret/ (unreadable)"},

	{"another branch", "git switch -qc side; commit a; commit b; git switch -q trunk", ".: unpushed commits on side (2)"},
	{"an orphan branch", "git switch -q --orphan side; commit a; git switch -q trunk", ".: unpushed commits on side (1)"},
	{"a detached HEAD", "git switch -q --detach; commit a", ".: unpushed commits on HEAD (1)"},
	{"a detached HEAD that was left", "git switch -q --detach; commit a; git switch -q trunk", ".: unpushed commits on the former HEAD HASH (1)"},
	{"a detached HEAD that became a branch", "git switch -q --detach; commit a; git switch -qc side; git commit -q --amend -m b; push side", ""},
	{"a detached HEAD that was only visited", "git fetch -q ../origin.git refs/pull/7/head; git checkout -q FETCH_HEAD; git switch -q trunk", ""},
	{"stashes", "for i in 1 2; do echo $i >>README; git stash -q; done", ".: 2 stashes"},
	{"a stash without a reflog", "echo x >>README; git stash -q; rm .git/logs/refs/stash", ".: 1 stash"},
	{"a commit under a tag", "commit a; git tag keep; git reset -q --hard @~", ".: unpushed commits on refs/tags/keep (1)"},
	{"the same, packed", "commit a; git tag keep; git reset -q --hard @~; git gc -q", ".: unpushed commits on refs/tags/keep (1)"},
	{"an annotated tag", "git tag -a -m notes v2", ".: tags not known to be pushed: v2"},
	{"a tag that was pushed", "commit a; git tag -a -m notes v2; git reset -q --hard @~; push v2", ""},
	{"another's tag", "GIT_COMMITTER_EMAIL=other@example.com git tag -a -m notes v2", ""},
	{"notes", "git notes add -m note", ".: unpushed commits on refs/notes/commits (1)"},
	{"notes that were pushed", "git notes add -m note; push refs/notes/commits", ""},
	{"a ref of a tool's", "commit a; git update-ref refs/wip/x HEAD; git reset -q --hard @~", ".: unpushed commits on refs/wip/x (1)"},
	{"a replaced commit", "commit a; commit b; git replace --graft HEAD @~2; git branch -q side @; git update-ref refs/remotes/origin/x refs/replace/$(git rev-parse @)", ".: unpushed commits on side (2)"},
	{"a rebase", `GIT_SEQUENCE_EDITOR='sed -i 1ibreak' quiet git rebase -i @~`, ".: an unfinished rebase"},
	{"a rebase's autostash", `echo x >>README; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' quiet git rebase -i --autostash @~`, ".: 1 stash; an unfinished rebase"},
	{"a merge", "echo x >>empty; quiet git merge --autostash --no-commit -s ours origin/feat/x", ".: 1 stash; an unfinished merge"},
	{"git am", "git format-patch -1 --stdout v1 >../patch; ! quiet git am ../patch", ".: an unfinished git am"},

	{"a remote in the guest", "bare; commit a; git remote add b ../inside.git; git push -q b trunk", ".: unpushed commits on trunk (1)"},
	{"only on a remote in the guest", "bare; commit a; git remote add b file://$PWD/../inside.git; git push -q b trunk; git reset -q --hard @~", ".: unpushed commits on refs/remotes/b/trunk (1)"},
	{"origin pushes into the guest", "bare; commit a; git config remote.origin.pushurl ../inside.git; git push -q origin trunk", ".: unpushed commits on trunk (1)"},
	{"an address rewritten into the guest", "bare; commit a; git remote add b https://example.com/b; git config url.../inside.git.insteadOf https://example.com/b; git push -q b trunk", ".: unpushed commits on trunk (1)"},
	{"a remote within origin's name", "bare; commit a; git remote add origin/b ../inside.git; git push -q origin/b trunk", ".: unpushed commits on trunk (1)"},
	{"a remote that is no more", "commit a; git update-ref refs/remotes/gone/trunk HEAD", ".: unpushed commits on trunk (1)"},

	{"a clean worktree", "git worktree add -q trees/a", ""},
	{"a worktree elsewhere", "git worktree add -q --detach ../a; cd ../a; commit a; git update-index --skip-worktree empty; echo x >empty", "./../a: uncommitted changes to empty; unpushed commits on HEAD (1)"},
	{"a worktree that was deleted", "git worktree add -q --detach ../a; (cd ../a; commit a); rm -r ../a", "./.git/worktrees/a: unpushed commits on HEAD (1)"},
	{"a worktree that was moved", "git worktree add -q --detach ../a; mkdir build; mv ../a build/a; touch build/a/new", "./build/a: uncommitted changes to new"},
	{"a worktree's own ref", "git worktree add -q --detach ../a; cd ../a; commit a; git update-ref refs/worktree/x @; git reset -q --hard @~", "./../a: unpushed commits on refs/worktree/x (1)"},

	{"a clean clone within", "nest build/lib; git clone -q . build/self; mkdir -p build/fake/.git; touch build/HEAD", ""},
	{"an ignored clone", "nest build/lib; cd build/lib; commit a; touch new", "./build/lib: uncommitted changes to new; unpushed commits on trunk (1)"},
	{"a clone of a repository in the guest", "bare; commit a; git push -q ../inside.git trunk; git reset -q --hard @~; git clone -q -b trunk ../inside.git build/lib", "./build/lib: unpushed commits on trunk (1)"},
	{"a repository over tracked files", "cd dir; git init -q -b own; git add .; git commit -qm a", "./dir: unpushed commits on own (1)"},
	{"an ignored bare repository", "git init -q --bare build/b.git; commit a; git push -q build/b.git trunk; git reset -q --hard @~", "./build/b.git: unpushed commits on trunk (1)"},
	{"a repository that is tracked", `tracked 'dir/"é".git'; git -C 'dir/"é".git' branch own "$(git -C 'dir/"é".git' commit-tree -m own trunk^{tree})"; git add -f dir; git commit -qm own; push trunk`, ""},
	{"a broken one that a clone tracks", "nest build/lib; cd build/lib; tracked f.git; echo x >f.git/packed-refs; git commit -qam broken; git update-ref refs/remotes/origin/trunk @", ""},
	{"a new branch in one that is tracked", "tracked f.git; push trunk; git -C f.git branch own trunk", ".: uncommitted changes to f.git/refs/heads/own"},
	{"a dependency fetched by its commit", "fetch; outside", ""},
	{"the same, from within the guest", "fetch", "./build/dep: unpushed commits on HEAD (3)"},
	{"an own commit fetched by its hash", `commit a; git fetch -q ../origin.git "$(git rev-parse @)"; outside`, ".: unpushed commits on trunk (1)"},

	{"a clean submodule", "submodule", ""},
	{"a submodule that is ignored", "submodule; git config submodule.lib.ignore all; git config diff.ignoreSubmodules all; cd lib; commit a; touch new", ".: uncommitted changes to lib\n./lib: uncommitted changes to new; unpushed commits on trunk (1)"},
	{"a hidden edit in a submodule", "submodule; cd lib; git update-index --assume-unchanged README; echo x >>README", "./lib: uncommitted changes to README"},
	{"a submodule's commit that a pushed one names", "submodule; (cd lib; commit a); git commit -qam bump; push trunk", "./lib: unpushed commits on trunk (1)"},
	{"a submodule that was updated", "submodule; (cd lib; git switch -q --detach; commit a); git submodule -q update", "./lib: unpushed commits on the former HEAD HASH (1)"},
	{"a submodule that was removed", "submodule; (cd lib; git switch -qc side; commit a; git switch -q trunk); git rm -q lib; git commit -qm gone; push trunk", "./.git/modules/lib: unpushed commits on side (1)"},
	{"a submodule that is not checked out", "submodule; git submodule -q deinit lib", ""},
	{"files in its directory", "submodule; git submodule -q deinit lib; touch lib/new", ".: uncommitted changes to lib/"},

	{"LFS content that no hook sent", "large", ".: LFS content that was pushed only as pointers, because git-lfs has no pre-push hook"},
	{"LFS content that the hook sent", "large; echo 'git lfs pre-push' >.git/hooks/pre-push", ""},
	{"LFS content that the host took", "large; git update-ref refs/sbx/host/x HEAD", ""},
}

// asUser is a guest that root's powers do not help, and whose broker is a directory.
func asUser(t *testing.T, origin string) Guest {
	var prefix []string
	if os.Geteuid() == 0 {
		prefix = []string{"setpriv", "--bounding-set=-dac_override,-dac_read_search"}
		if err := exec.Command(prefix[0], prefix[1], "true").Run(); err != nil {
			t.Skipf("NOT TESTED: setpriv: %v", err)
		}
	}
	return func(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
		argv = slices.Concat(prefix, argv)
		if last := &argv[len(argv)-1]; strings.HasPrefix(*last, checkouts.BrokerURL) {
			*last = origin
		}
		return here(ctx, argv, stdin, stdout, stderr)
	}
}

func TestFindWork(t *testing.T) {
	t.Parallel()
	source := fixture(t) + "/app"
	// The tag "release" is on no branch, as those of many projects are.
	sh(t, source, `printf '*.o\nbuild/\n' >.gitignore; git add .; git commit -qm ignore
		git tag -a -m release release "$(git commit-tree -m release -p HEAD HEAD^{tree})"
		git push -q ../team/app.git trunk release`)
	clean := checkOut(t, source+"/../team/app.git", "").dir
	for _, c := range workCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			root := sh(t, t.TempDir(), `cp -a "$1" checkout; cp -a "$2/../team/app.git" origin.git; pwd -P`, clean, source)
			dir := root + "/checkout"
			t.Cleanup(func() { sh(t, root, "chmod -R u+rwX .") })
			sh(t, dir, workPrelude+c.do)
			sh(t, dir, "touch ../mark")

			lines, err := asUser(t, root+"/origin.git").FindWork(t.Context(), Repo{Dir: dir})
			check(t, err)
			got := strings.NewReplacer(dir, ".", root, "./..").Replace(strings.Join(lines, "\n"))
			if before, after, found := strings.Cut(got, "former HEAD "); found {
				got = before + "former HEAD HASH" + after[12:]
			}
			if got != c.want {
				t.Errorf("got  %q\nwant %q", got, c.want)
			}
			// The search writes nothing. Reading a sparse index renews a pack's time.
			expect(t, dir, "find . -type f -newer ../mark ! -name '*.pack' 2>/dev/null || :", "")
		})
	}

	t.Run("with origin out of reach", func(t *testing.T) {
		lines, err := asUser(t, "/nowhere").FindWork(t.Context(), Repo{Dir: clean})
		if err != nil || len(lines) > 0 {
			t.Errorf("got %q, %v", lines, err)
		}
	})
}

func TestFindWorkSaysWhenItCannotTell(t *testing.T) {
	t.Parallel()
	source := fixture(t) + "/app"
	for _, damage := range []string{"rm -rf .git", "rm -rf $PWD", "echo x >.git/index", "rm -f .git/objects/pack/*", "git init -q sub; echo x >sub/.git/index"} {
		dir := unpack(t, request(t, source, "")).dir
		sh(t, dir, damage)
		if lines, err := asUser(t, "/nowhere").FindWork(t.Context(), Repo{Dir: dir}); err == nil {
			t.Errorf("after %s: got %q and no error", damage, lines)
		}
	}
}

func TestWhichRemotesAreOutside(t *testing.T) {
	for want, addresses := range map[bool][]string{
		true: {checkouts.BrokerURL + "app.git", "https://example.com/a", "git@example.com:a/b", "ssh://192.0.2.7/a", "http://host.sbx.internal:3000/a"},
		false: {"", ".", "../b", "~/b.git", "/srv/b", "file:///srv/b", "localhost:b", "ssh://dev@LOCALHOST./b", "http://git.localhost/b", "git://127.0.0.2/b",
			"ssh://[::1]/b", "http://0.0.0.0:8000/b", "http://198.19.255.2/b", "box:b", "ext::git-%s /srv/b"},
	} {
		for _, address := range addresses {
			if isOutside(address, "box") != want {
				t.Errorf("%q is outside: want %t", address, want)
			}
		}
	}
}

// FuzzFindWork has a guest print the same for every command.
func FuzzFindWork(f *testing.F) {
	f.Add("/a/.git\x00/a/.git\x00/a\x00160000 a 0\t\"b\\377\"\n" + strings.Repeat("\x00a commit refs/heads/x 1\n", historyParts))
	f.Add(strings.Repeat("\x00", 20))
	f.Fuzz(func(t *testing.T, out string) {
		guest := Guest(func(_ context.Context, _ []string, _ io.Reader, stdout, _ io.Writer) (int, error) {
			_, err := io.WriteString(stdout, out)
			return 0, err
		})
		lines, _ := guest.FindWork(t.Context(), Repo{Dir: "/a"})
		for _, line := range lines {
			if len(line) > 16*maxText {
				t.Errorf("it gives %q", line)
			}
		}
	})
}
