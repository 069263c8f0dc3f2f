package gitsync

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"sbx/gitsync/internal/broker"
	"sbx/internal/testkit/testforge"
)

// A brokered checkout has the remote "broker", and a git that may use it.
type brokered struct {
	t        *testing.T
	dir, url string
	mu       sync.Mutex
	pushes   []Push
}

func newBrokered(t *testing.T, req Request, rule string) *brokered {
	r := unpack(t, req)
	access, login := Access{Push: rule}, Login{Env: req.Env}
	r.Grant(&access, &login)
	b := &brokered{t: t, dir: r.dir}
	b.url = testforge.Serve(t, NewBroker(BrokerConfig{
		Access: access, Login: func() Login { return login }, Cache: req.Cache, Scratch: t.TempDir(),
		Pushed: func(p Push) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.pushes = append(b.pushes, p)
		},
	})) + "/" + strings.TrimPrefix(access.Sources[0].URL(), broker.Root)
	sh(t, b.dir, `git config --remove-section "url.$2"; git remote set-url origin "$1"`, b.url, access.Sources[0].URL())
	return b
}

func (b *brokered) sh(script string) string {
	b.t.Helper()
	return sh(b.t, b.dir, "export GIT_ALLOW_PROTOCOL=http; "+script)
}

func (b *brokered) refused(arguments, why string) {
	b.t.Helper()
	if out := b.sh("! git push origin " + arguments); !strings.Contains(out, why) || strings.Contains(out, "s3cr3t") {
		b.t.Errorf("push %s: want %q in %s", arguments, why, out)
	}
}

func (b *brokered) post(path, body string) string {
	response, err := http.Post(b.url+path, "", strings.NewReader(body))
	check(b.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	check(b.t, err)
	return string(answer)
}

func pkt(line string) string { return fmt.Sprintf("%04x%s", len(line)+4, line) }

const allRefs = "git for-each-ref"

func TestBrokerHoldsTheRule(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	upstream := root + "/team/app.git"
	req := request(t, withToken(testforge.Serve(t, testforge.Backend(t, root)))+"/private/team/app.git", "")
	req.Env = withConfig(t, "[push]\nfollowTags = true\n")
	b := newBrokered(t, req, "agent/*,fix-?")
	before := sh(t, upstream, allRefs)

	b.sh("git commit -q --allow-empty -m work; git tag -am tag agent/tag")
	for _, arguments := range []string{"trunk", "+v1^{commit}:refs/heads/trunk", ":feat/x", ":refs/tags/v1", "agent/tag", "HEAD:refs/heads/agent", "HEAD:refs/heads/fix-10", "HEAD:refs/notes/agent/x", "--mirror", "--atomic HEAD:refs/heads/agent/x trunk"} {
		b.refused(arguments, "only the branches agent/*")
	}
	b.refused("-o merge HEAD:refs/heads/agent/x", "push options")
	old, zero := b.sh("git rev-parse origin/feat/x"), strings.Repeat("0", 40)
	remove := func(ref string) string { return old + " " + zero + " " + ref }
	for _, body := range []string{
		pkt(remove("refs/heads/agent/../feat/x")), pkt(remove("refs/heads/agent/x:refs/heads/feat/x")), pkt(remove("refs/heads/agent/*")),
		pkt(remove("refs/heads/agent/x\n" + remove("refs/heads/feat/x"))), pkt(remove("feat/x")), pkt(remove("refs/heads/feat/x\x00refs/heads/agent/x")),
		pkt("push-cert\x00") + pkt(remove("refs/heads/feat/x")), "0001" + pkt(remove("refs/heads/feat/x")), "0000" + pkt(remove("refs/heads/feat/x")),
		pkt(zero+" "+old+" refs/heads/agent/junk") + "0000PACKjunk",
	} {
		if answer := b.post("/git-receive-pack", body+"0000"); strings.Contains(answer, "ok refs/") {
			t.Errorf("%q got %q", body, answer)
		}
	}
	expect(t, upstream, allRefs, before)

	b.sh(`head -c 3000000 /dev/urandom >large; git add large; git commit -qm large; git push -q origin HEAD:refs/heads/agent/a/b
		git push -q origin +v1^{commit}:refs/heads/agent/a/b HEAD:refs/heads/fix-1; git push -q origin :agent/a/b`)
	expect(t, upstream, "git fsck --no-dangling; git log -1 --format=%s fix-1; git for-each-ref | grep -v fix-1", "large\n"+before)
	if last := b.pushes[len(b.pushes)-1]; last.Ref != "refs/heads/agent/a/b" || last.New != "" || last.Refusal != "" || b.pushes[0].Refusal == "" {
		t.Errorf("the pushes were reported as %+v", b.pushes)
	}

	sh(t, upstream, `printf '#!/bin/sh\necho not today\nexit 1\n' >hook; mkdir -p hooks; install hook hooks/pre-receive; git branch fresh "$(git commit-tree -m fresh trunk^{tree})"`)
	b.refused("HEAD:refs/heads/agent/y", "remote: not today")
	if got := b.sh("git fetch -q; git fetch -q origin pull/7/head; git show -s --format=%s origin/fresh FETCH_HEAD"); got != "fresh\npull" {
		t.Errorf("fetched %q", got)
	}
	if answer := b.post("x/git-upload-pack", "0000"); !strings.Contains(answer, "no access") {
		t.Errorf("another repository gives %q", answer)
	}
}

func TestBrokerForAShallowCheckout(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	req := request(t, testforge.Serve(t, testforge.Backend(t, root))+"/team/app.git", "")
	req.Depth = 1
	newBrokered(t, req, "none").refused("HEAD:refs/heads/x", "may not push")
	b := newBrokered(t, req, "all")
	if got := b.sh("git commit -q --allow-empty -m work; git tag mine; git push -q origin trunk mine; git fetch -q --unshallow; git rev-list --count HEAD"); got != "4" {
		t.Errorf("the history has %s commits", got)
	}
	expect(t, root+"/team/app.git", "git log -1 --format=%s mine", "work")
}

func TestBrokerGuardsALocalRepository(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	app := root + "/app"
	stash := sh(t, app, `
		git worktree add -q ../linked feat/x; echo private >README; git stash -q; git config receive.denyCurrentBranch updateInstead
		mkdir -p .git/hooks; printf '#!/bin/sh\ntouch "%s/ran"\n' "$1" >../hook; git rev-parse stash
		for name in pre-receive update post-receive post-update reference-transaction push-to-checkout; do install ../hook .git/hooks/$name; done`, root)
	b := newBrokered(t, request(t, app, ""), "all")
	before := sh(t, app, allRefs)
	b.sh("git switch -q feat/x; git commit -q --allow-empty -m work; git switch -q trunk; git commit -q --allow-empty -m work")
	b.refused("trunk", "checked out")
	b.refused("feat/x", "checked out")
	b.refused("+trunk:a#1", "non-fast-forward")
	b.refused(":a#1", "nothing is deleted")
	b.refused("HEAD:refs/replace/"+stash, "only branches and tags")
	if out := b.sh("git ls-remote origin; ! git fetch origin " + stash); strings.Contains(out, "refs/stash") {
		t.Errorf("the stash is offered: %s", out)
	}
	expect(t, app, allRefs, before)
	b.sh("git push -q origin trunk:refs/heads/idea")
	expect(t, app, "git log -1 --format=%s idea; git status --porcelain; ls ../ran 2>/dev/null || :", "work")
}

func TestBrokerRefusesLookalikes(t *testing.T) {
	t.Parallel()
	upstream := fixture(t) + "/team/app.git"
	before := sh(t, upstream, "git tag refs/heads/agent/x v1^{commit}; "+allRefs)
	b := newBrokered(t, request(t, upstream, ""), "agent/*")
	b.sh("git tag -d refs/heads/agent/x")
	head, zero := b.sh("git rev-parse HEAD"), strings.Repeat("0", 40)
	pack := b.sh("git pack-objects -q .git/empty </dev/null")
	empty, err := os.ReadFile(b.dir + "/.git/empty-" + pack + ".pack")
	check(t, err)
	if answer := b.post("/git-receive-pack", pkt(zero+" "+head+" refs/heads/agent/x\x00report-status")+"0000"+string(empty)); !strings.Contains(answer, "could take this name") {
		t.Errorf("got %q", answer)
	}
	expect(t, upstream, allRefs, before)

	if out := b.sh("! git ls-remote " + b.url + "-fork"); !strings.Contains(out, "git config url.'"+upstream+"-fork'.insteadOf") {
		t.Errorf("another remote gives %q", out)
	}
}
