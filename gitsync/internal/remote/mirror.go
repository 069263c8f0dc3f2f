package remote

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/progress"
	"sbx/internal/sys/lock"
)

// The parts of a mirror's directory.
const (
	mirrorRepo = "repo.git"
	mirrorNext = "next.git"
	mirrorLFS  = "lfs"
	// pristine exists while the repository has one pack, of just what its refs lead to.
	pristine = mirrorRepo + "/sbx-pristine"
	// pinned is where a mirror keeps commits that were asked for by hash.
	pinned = "refs/sbx/"
)

// ErrNoSuchObject says that the server will not send a commit that no ref names.
var ErrNoSuchObject = errors.New("the repository has no such object")

// A Want says what a mirror must have.
type Want struct {
	// Refs are wanted beside the branches and tags, or with a Depth in place of them.
	Refs   []string
	Commit plumbing.Hash
	Depth  int
}

// A Store is a repository on the host that has what was wanted.
type Store struct {
	GitDir string
	// Pack, if set, is the path without extension of a pack of just the branches and tags.
	Pack string
}

func (r *Remote) mirrorDir(depth int) string {
	// What was fetched with credentials must not be found by a stranger's name for it.
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %t %d", strings.TrimSuffix(r.Address.Public, ".git"), r.Stranger, depth))
	return filepath.Join(r.options.Cache, fmt.Sprintf("%s-%x", r.Address.Name(), sum[:10]))
}

// LFSDir is where the repository's large files are kept on the host. The cache's stays until ctx ends.
func (r *Remote) LFSDir(ctx context.Context) (string, error) {
	if r.Local != nil {
		return filepath.Join(r.Local.CommonDir, "lfs", "objects"), nil
	}
	return filepath.Join(r.mirrorDir(0), mirrorLFS), hold(ctx, r.mirrorDir(0))
}

// Cached lists the mirror's refs if it is known to have a commit, which saves asking the server.
func (r *Remote) Cached(ctx context.Context, commit plumbing.Hash, depth int) (Listing, bool) {
	repo := filepath.Join(r.mirrorDir(depth), mirrorRepo)
	if _, err := os.Stat(repo); err != nil || r.Local != nil {
		return Listing{}, false
	}
	l, err := r.list(ctx, r.options.Git, repo)
	return l, err == nil && l.Refs[pinned+commit.String()] == commit
}

// Fetch brings the mirror up to a listing, and contacts the server only if it
// lacks something. The store stays until ctx ends.
func (r *Remote) Fetch(ctx context.Context, l Listing, want Want) (Store, error) {
	if r.Local != nil {
		return Store{GitDir: r.Local.CommonDir}, nil
	}
	dir := r.mirrorDir(want.Depth)
	if err := hold(ctx, dir); err != nil {
		return Store{}, err
	}
	writing, err := lock.Wait(ctx, dir+".lock")
	if err != nil {
		return Store{}, err
	}
	defer writing.Close()

	m := mirror{r, dir, filepath.Join(dir, mirrorRepo), want}
	if _, err = os.Stat(m.repo); err == nil {
		err = m.update(ctx, l)
		// The cache is not synced, so a power cut can damage it.
		if hostgit.Says(err, "not a git repository", "bad object", "corrupt", "invalid object", "missing object", "bad config", "packed-refs", "too small", ".lock'") {
			err = errors.Join(os.RemoveAll(m.repo), fs.ErrNotExist)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = m.create(ctx, l)
	}
	if err != nil {
		return Store{}, r.explain(err, true)
	}
	store := Store{GitDir: m.repo}
	if name, err := os.ReadFile(filepath.Join(dir, pristine)); err == nil && len(name) > 0 {
		store.Pack = filepath.Join(m.repo, "objects", "pack", string(name))
	}
	return store, nil
}

type mirror struct {
	*Remote
	dir, repo string
	want      Want
}

// create builds the mirror aside, so that a failure leaves nothing.
func (m mirror) create(ctx context.Context, l Listing) (err error) {
	final := m.repo
	m.repo = filepath.Join(m.dir, mirrorNext)
	defer os.Remove(m.dir) // if it is empty
	defer os.RemoveAll(m.repo)
	if err := os.RemoveAll(m.repo); err != nil {
		return err
	}
	if m.want.Depth > 0 {
		err = m.git.Run(ctx, nil, nil, "init", "--quiet", "--bare", "--template=", m.repo)
	} else {
		err = m.transfer(ctx, m.git, "clone", "--progress", "--bare", "--template=", "--", m.Address.Public, m.repo)
	}
	if err != nil {
		return err
	}
	if packs, _ := os.ReadDir(m.repo + "/objects/pack"); len(packs) > 0 {
		first, last := packs[0].Name(), packs[len(packs)-1].Name()
		if name := strings.TrimSuffix(first, ".idx"); strings.HasPrefix(last, name+".") {
			err = os.WriteFile(filepath.Join(m.repo, filepath.Base(pristine)), []byte(name), 0o600)
		}
	}
	if err := errors.Join(err, m.update(ctx, l)); err != nil {
		return err
	}
	return os.Rename(m.repo, final)
}

func (m mirror) update(ctx context.Context, l Listing) error {
	git := m.git.At(m.repo)
	listed, err := git.Output(ctx, "for-each-ref", "--format=%(objecttype) %(objectname) %(refname)")
	if err != nil {
		return err
	}
	have := map[string]plumbing.Hash{}
	for line := range strings.Lines(listed) {
		if words := strings.Fields(line); len(words) == 3 {
			have[words[2]] = plumbing.NewHash(words[1])
		}
	}

	var refspecs []string
	stale := false
	for name, hash := range l.Refs {
		if slices.Contains(m.want.Refs, name) && have[name] != hash {
			refspecs = append(refspecs, "+"+name+":"+name)
		}
		stale = stale || have[name] != hash && IsBranchOrTag(name)
	}
	for name := range have {
		stale = stale || l.Refs[name].IsZero() && IsBranchOrTag(name)
	}
	if stale && m.want.Depth == 0 {
		refspecs = append(slices.DeleteFunc(refspecs, func(spec string) bool { return IsBranchOrTag(spec[1:]) }),
			"+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
	}
	if len(refspecs) > 0 {
		if err := m.fetch(ctx, refspecs); err != nil {
			return err
		}
	}

	commit := m.want.Commit.String()
	if m.want.Commit.IsZero() || have[pinned+commit] == m.want.Commit {
		return nil
	}
	if m.want.Depth == 0 && git.Run(ctx, nil, nil, "rev-list", "--quiet", "--objects", commit, "--not", "--all") == nil {
		return git.Run(ctx, nil, nil, "update-ref", pinned+commit, commit)
	}
	return m.fetch(ctx, []string{"+" + commit + ":" + pinned + commit})
}

// IsBranchOrTag holds for the refs that a mirror always has.
func IsBranchOrTag(name string) bool {
	return strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/tags/")
}

func (m mirror) fetch(ctx context.Context, refspecs []string) error {
	if err := os.RemoveAll(filepath.Join(m.repo, filepath.Base(pristine))); err != nil {
		return err
	}
	args := []string{"fetch", "--progress", "--prune", "--no-tags", "--no-recurse-submodules", "--update-shallow"}
	if m.want.Depth > 0 {
		args = append(args, "--depth="+strconv.Itoa(m.want.Depth))
	}
	// A pack arrives whole or not at all, and housekeeping stays inside the lock.
	git := m.git.At(m.repo).Set("fetch.unpackLimit", "1").Set("gc.autoDetach", "false").Set("maintenance.autoDetach", "false")
	return m.transfer(ctx, git, slices.Concat(args, []string{"--", m.Address.Public}, refspecs)...)
}

// transfer reports the progress that git prints, as "Receiving objects:  42% (21/50)".
func (m mirror) transfer(ctx context.Context, git hostgit.Git, args ...string) error {
	return m.run(ctx, git, nil, writerFunc(func(p []byte) {
		for line := range bytes.SplitSeq(p, []byte("\r")) {
			for prefix, step := range map[string]string{"Receiving objects:": "Fetching ", "Resolving deltas:": "Indexing "} {
				event, percent := progress.Event{Step: step + m.Address.Public}, 0
				if _, err := fmt.Sscanf(string(line), prefix+" %d%% (%d/%d)", &percent, &event.Done, &event.Total); err == nil {
					progress.Report(ctx, event)
				}
			}
		}
	}), args...)
}
