package gitsync

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"sbx/internal/base/problem"
	"sbx/internal/testkit/testforge"
)

func withToken(address string) string { return strings.Replace(address, "://", "://me:"+token+"@", 1) }

// withConfig gives an environment with this as the user's git configuration.
func withConfig(t *testing.T, config string) []string {
	path := t.TempDir() + "/config"
	check(t, os.WriteFile(path, []byte(config), 0o600))
	return append(os.Environ(), "GIT_CONFIG_GLOBAL="+path)
}

const helperConfig = "[credential]\nhelper = \"!f() { echo username=me; echo 'password=" + token + "'; }; f\"\n"

func TestMirror(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	var packs atomic.Int32
	backend := testforge.Backend(t, root)
	req := request(t, testforge.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		backend.ServeHTTP(packCounter{w, &packs}, r)
	}))+"/team/app.git", "")
	first, second := unpack(t, req), unpack(t, req)
	if packs.Load() != 1 || first.Key() != second.Key() || first.RefsKey() != second.RefsKey() {
		t.Errorf("two clones took %d packs, and have the keys %s and %s", packs.Load(), first.Key(), second.Key())
	}

	dropped := sh(t, root+"/team/app.git", "git rev-parse feat/x; git update-ref -d refs/heads/feat/x; git branch feat v1")
	moved := unpack(t, req)
	if moved.Key() != first.Key() || moved.RefsKey() == first.RefsKey() {
		t.Error("another branch belongs in RefsKey alone")
	}
	expect(t, moved.dir, "git fsck; git branch -r --list 'origin/feat*'; git cat-file -e "+dropped+" || echo gone", "origin/feat\ngone")

	sh(t, req.Cache, "rm -f */repo.git/objects/pack/*.pack")
	expect(t, unpack(t, req).dir, "git fsck; cat README", "one\ntwo")
	check(t, Prune(req.Cache))
	expect(t, req.Cache, "ls -d */repo.git | wc -l", "1") // it is in use

	ctx, done := context.WithCancel(t.Context())
	req.Cache = t.TempDir()
	_, err := Clone(ctx, req)
	check(t, err)
	for done(); sh(t, req.Cache, "ls -A") != ""; {
		check(t, Prune(req.Cache))
	}
}

type packCounter struct {
	http.ResponseWriter
	packs *atomic.Int32
}

func (c packCounter) Write(p []byte) (int, error) {
	c.packs.Add(int32(bytes.Count(p, []byte("packfile\n"))))
	return c.ResponseWriter.Write(p)
}

func TestDepth(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	remote := testforge.Serve(t, testforge.Backend(t, root)) + "/team/app.git"
	for _, c := range []struct{ source, ref, want string }{
		{remote, "", "third second"}, {root + "/app", "feat/x", "feat/x second"}, {remote, "v1", "second first"},
		{remote, sh(t, root+"/app", "git rev-parse --short a#1"), "a#1 second"},
	} {
		req := request(t, c.source, c.ref)
		req.Depth = 2
		expect(t, unpack(t, req).dir, "git fsck; git status --porcelain; git log --all --format=%s | xargs", c.want)
	}
}

func TestDirty(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	app := root + "/app"
	sh(t, app, `
		echo '*.env' >.gitignore; echo s3cr3t >my.env
		echo staged >README; git add README; echo working >README
		git rm -q empty; rm run; echo new >'dir/new file'; chmod +x dir.d/x; rm link; mkdir link; echo x >link/x
		git init -q nested`)
	const state = "git status --porcelain -uall | grep -v nested; git diff; git diff --cached; cat 'dir/new file'"
	const untouched = "cksum .git/index; find .git/objects -type f | wc -l"
	before := sh(t, app, untouched)
	req := request(t, app+"/dir", "")
	clean := unpack(t, req)
	req.Dirty = true
	r := unpack(t, req)
	expect(t, app, untouched, before)
	expect(t, r.dir, state, sh(t, app, state))
	expect(t, r.dir, "git fsck --no-dangling", "")
	if bytes.Contains(r.tar, []byte("my.env")) || !strings.Contains(r.notices, "nested") || r.Key() == clean.Key() || !strings.Contains(clean.notices, "--dirty") {
		t.Errorf("notices: %q and %q", clean.notices, r.notices)
	}
	if text, err := fs.ReadFile(r.FS(), "README"); string(text) != "working\n" {
		t.Errorf("FS has %q, %v", text, err)
	}
	req.Ref = "v1"
	refuseRequest(t, req, problem.Invalid, "not made on v1")
}

func TestFS(t *testing.T) {
	t.Parallel()
	app := fixture(t) + "/app"
	outside := checkOut(t, app, "").FS()
	if _, err := fs.ReadFile(outside, "dangling"); !errors.Is(err, errLeaves) {
		t.Errorf("an absolute link gives %v", err)
	}
	sh(t, app, "git rm -q dangling 0*; git commit -qm plain")
	check(t, fstest.TestFS(checkOut(t, app, "").FS(), "README", "dir/deep/file", "run"))
	sh(t, app, "ln -s ../../app/README dir/up; ln -s loop loop; git add .; git commit -qm links")
	tree := checkOut(t, app, "").FS()
	for name, readable := range map[string]bool{"link/file": true, "dir/up": false, "loop": false, ".git/config": false} {
		if _, err := fs.ReadFile(tree, name); readable != (err == nil) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestHelpersAndIdentity(t *testing.T) {
	t.Parallel()
	req := request(t, testforge.Serve(t, testforge.Backend(t, fixture(t)))+"/private/team/app", "")
	req.Env = append(withConfig(t, helperConfig+"[user]\nname = \"A \\\"B\\\"\"\nemail = a@example.com\n"), "GIT_AUTHOR_NAME=", "GIT_AUTHOR_EMAIL=")
	expect(t, unpack(t, req).dir, "git config user.name; git config user.email", "A \"B\"\na@example.com")

	// Nothing prompts, and no helper is given a token from an address to store.
	spy := t.TempDir()
	check(t, os.WriteFile(spy+"/ask", []byte("#!/bin/sh\ntouch \"$0.ran\"\n"), 0o700))
	req.Env = append(withConfig(t, "[credential]\nhelper = store --file "+spy+"/stored\n"), "GIT_ASKPASS="+spy+"/ask")
	refuseRequest(t, req, problem.NotFound, "credential helper")
	req.Source = withToken(req.Source)
	unpack(t, req)
	expect(t, spy, "ls", "ask")
	expect(t, req.Cache, "grep -rl s3cr3t . || :", "")
}

// Both forges are behind a proxy on the loopback, so that they can have names.
func TestSubmodules(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	backend := testforge.Backend(t, root)
	var mu sync.Mutex
	var leaks []string
	note := func(what string) {
		mu.Lock()
		defer mu.Unlock()
		leaks = append(leaks, what)
	}
	service := testforge.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { note("the host's service was asked") }))
	proxy := testforge.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Host != "forge.test" && (r.Host != "other.test" || r.Header.Get("Authorization") != "" || r.Header.Get("X-Key") != ""):
			note(r.Host + " was asked, or got a credential")
		case strings.HasPrefix(r.URL.Path, "/moved"):
			http.Redirect(w, r, service+"/team/app.git/info/refs?service=git-upload-pack", http.StatusFound)
		default:
			backend.ServeHTTP(w, r)
		}
	}))
	sh(t, root, `
		add() { git update-index --add --cacheinfo "160000,$3,$1"; printf '[submodule "%s"]\r\n\tpath = %s\r\n\turl = %s\r\n' "$1" "$1" "$2" >>.gitmodules; }
		v1=$(git -C app rev-parse v1^{commit})
		git init -q team/mid; cd team/mid; add inner ../app.git $v1; git add .gitmodules; git commit -qm mid; mid=$(git rev-parse HEAD)
		git init -q ../top; cd ../top
		add lib/mid ../mid $mid; add public http://other.test/team/app.git $v1
		add secret http://other.test/private/team/app.git $v1; add path "$2/app" $v1; add file "file://$2/app" $v1
		add service "$1/team/app.git" $v1; add moved http://other.test/moved $v1; add ext 'ext::touch ran' $v1
		git add .gitmodules; git commit -qm top`, service, root)

	req := request(t, "http://forge.test/private/team/top", "")
	req.Env = append(withConfig(t, helperConfig+"[http]\nextraHeader = X-Key: s3cr3t\n"), "http_proxy="+proxy, "no_proxy=127.0.0.1")
	r := unpack(t, req)
	expect(t, r.dir, "git status --porcelain; git submodule status --recursive | grep '^ ' | cut -d' ' -f3 | xargs; cat lib/mid/inner/README", "lib/mid lib/mid/inner public\none\ntwo")
	for _, name := range []string{"secret", "path", "file", "service", "moved", "ext"} {
		if !strings.Contains(r.notices, `"`+name+`" was left empty`) {
			t.Errorf("nothing about %s in %q", name, r.notices)
		}
	}
	if _, err := fs.Stat(r.FS(), "lib/mid/inner/run"); err != nil || leaks != nil {
		t.Errorf("FS gives %v; leaks: %q", err, leaks)
	}
	var access Access
	r.Grant(&access, &Login{})
	if len(access.Sources) != 4 || access.Sources[0].FetchOnly || !access.Sources[1].FetchOnly || !access.Sources[3].Stranger {
		t.Errorf("access: %+v", access)
	}

	// What the user has checked out comes along, changes too.
	sh(t, root, "git init -q mine; cd mine; git -c protocol.file.allow=always submodule -q add ../app lib; git commit -qm lib; echo changed >lib/README")
	req = request(t, root+"/mine", "")
	req.Dirty = true
	expect(t, unpack(t, req).dir, "git status --porcelain; cat lib/README", "M lib\nchanged")
}

// addLargeFile commits a pointer to app, and gives the server its content.
func addLargeFile(t *testing.T, root string) {
	sh(t, root, `
		mkdir lfs; seq 5000 >big; oid=$(sha256sum <big | cut -c-64); size=$(wc -c <big); mv big lfs/$oid; cd app
		printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n' $oid $size >data.bin
		echo '*.bin filter=lfs -text' >.gitattributes; cp data.bin pointer.txt; echo small >plain.bin
		git add .; git commit -qm large; git push -q ../team/app.git trunk`)
}

func TestLFS(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	addLargeFile(t, root)
	req := request(t, withToken(testforge.Serve(t, testforge.Backend(t, root)))+"/private/team/app", "")
	const contents = "git status --porcelain; tail -qn1 data.bin pointer.txt plain.bin | xargs"
	expect(t, unpack(t, req).dir, contents, "5000 size 23893 small")

	req.Cache = t.TempDir()
	sh(t, root, "sed -i s/17/71/ lfs/*")
	refuseRequest(t, req, problem.Unavailable, "data.bin", "hash", "GIT_LFS_SKIP_SMUDGE")
	req.Env = append(os.Environ(), "GIT_LFS_SKIP_SMUDGE=1")
	expect(t, unpack(t, req).dir, contents, "size 23893 size 23893 small")

	service := testforge.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the host's service was asked") }))
	sh(t, root, `seq 5000 >lfs/$(ls lfs); cd app; git config -f .lfsconfig lfs.url "$1"; git add .; git commit -qm elsewhere; git push -q ../team/app.git trunk`, service)
	req.Env = nil
	if r := unpack(t, req); !strings.Contains(r.notices, ".lfsconfig is not used") {
		t.Errorf("notices: %q", r.notices)
	}
}
