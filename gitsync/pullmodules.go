package gitsync

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
)

// pulledKey lists, in the settings of a guest's checkout, the submodules that have been pulled.
// They no longer hold unsaved work, but another clone on the host may still lack their commits.
const pulledKey = "sbx.pulled"

// pullSubmodules takes each other repository among places that has work: submodules, those that were removed, and clones.
func (e *Exchange) pullSubmodules(ctx context.Context, top history, places []place) (moves []Move, _ error) {
	others := slices.DeleteFunc(slices.Clone(places), func(p place) bool { return p.common == places[0].common || p.gitDir != p.common })
	if len(others) == 0 {
		return nil, nil
	}
	// A parent comes before the submodules that it pins.
	slices.SortFunc(others, func(a, b place) int { return cmp.Compare(a.name(), b.name()) })
	pins := map[string][]tip{}
	if err := e.notePins(ctx, places[0], top, pins); err != nil {
		return nil, err
	}
	remembered, _ := e.guest.git(ctx, e.dir, "config", "--local", "--null", "--get-all", pulledKey) // fails if there is none
	for _, p := range others {
		h, err := e.readRepository(ctx, p.common, places)
		h.tips = append(h.tips, pins[p.tree]...)
		sub := &Exchange{guest: e.guest.aimedAt(p), workspace: e.workspace, dir: p.name()}
		again := slices.Contains(strings.Split(remembered, "\x00"), p.name())
		var loose []string
		if err == nil {
			loose, err = sub.looseWork(ctx, h, nil)
		}
		if err != nil && leaveOut(ctx, p.name(), err) != nil {
			return nil, err
		} else if err != nil || len(loose) == 0 && !h.lfsUnsent && !again {
			continue
		}
		more, err := e.pullModule(ctx, sub, h)
		if err := cmp.Or(err, e.notePins(ctx, p, h, pins)); err != nil {
			return nil, err
		}
		if moves = append(moves, more...); !again {
			_, _ = e.guest.git(ctx, e.dir, "config", "--local", "--add", pulledKey, p.name()) // the work is saved without it
		}
	}
	return moves, nil
}

// leaveOut gives nil, with a notice, for a repository that the guest's git cannot read. What a test
// or a killed tool has left in the checkout must not keep the user from getting their work out.
func leaveOut(ctx context.Context, dir string, err error) error {
	if _, byGit := errors.AsType[gitFailure](err); !byGit {
		return err
	}
	progress.Notice(ctx, "the repository at %.200q was left out: %v", dir, err)
	return nil
}

// aimedAt runs commands in a place whose settings may name a working tree that is gone.
func (g Guest) aimedAt(p place) Guest {
	return func(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
		const script = `export GIT_DIR="$1" GIT_WORK_TREE="$2"; shift 2; exec "$@"`
		return g(ctx, append([]string{"sh", "-c", script, "sh", p.gitDir, p.name()}, argv...), stdin, stdout, stderr)
	}
}

// notePins adds, by the submodule's directory, the commits that a repository's own commits name. They may be on no branch.
func (e *Exchange) notePins(ctx context.Context, p place, h history, pins map[string][]tip) error {
	// Each change is two modes, two hashes, a letter and the path.
	const script = `git rev-list --ignore-missing --stdin -- |
	git diff-tree --stdin --root -r -m --no-commit-id --no-renames --ignore-submodules=none | sed -n '/^:[0-7]* 160000 /p'; end`
	if p.tree == "" {
		return nil
	}
	// What an earlier pull took counts too, since that may have failed before it came to the submodule.
	var wanted []string
	for _, t := range h.tips {
		wanted = append(wanted, t.hash)
	}
	parts, _, err := e.guest.ask(ctx, p, revisions(wanted, h.without(h.onHost).saved), 1, script)
	if err != nil {
		return e.failed("read", err)
	}
	for _, line := range linesOf(parts[0]) {
		change, name, _ := strings.Cut(line, "\t")
		if words, dir := strings.Fields(change), path.Join(p.tree, unquote(name)); len(words) == 5 && plumbing.IsHash(words[3]) {
			pins[dir] = append(pins[dir], tip{hash: words[3]})
		}
	}
	return nil
}

// pullModule finds the host's side for sub, and pulls.
func (e *Exchange) pullModule(ctx context.Context, sub *Exchange, h history) ([]Move, error) {
	// One without a working tree is known by its name, which is usually its path.
	name := strings.TrimPrefix(strings.TrimPrefix(sub.dir, e.dir+"/"), ".git/modules/")
	where := e.checkedOut(ctx, name)
	if sub.git, sub.store = e.git.In(where), where == ""; sub.store {
		var err error
		if where, err = e.storeFor(ctx, name); err != nil {
			return nil, err
		}
		sub.git = e.git.At(where)
	}
	moves, err := sub.pullRepository(ctx, h)
	if err != nil {
		p := problem.From(err)
		return nil, problem.New(p.Code, "in the submodule %.200q: %s", name, p.Message).Next("%s", p.Hint)
	}
	for i := range moves {
		moves[i].Repository = where
	}
	if sub.store && len(moves) > 0 {
		progress.Notice(ctx, "%.200q is not a submodule that is checked out here, so its commits are in %s; in a clone of it, `git fetch --update-shallow` that path with 'refs/*:refs/*' takes them", name, where)
	}
	return moves, nil
}

// checkedOut gives the host's working tree of the submodule at a path that the guest named, or "". It
// goes only by the host's own indexes and follows no link, so that a guest can reach no other repository.
func (e *Exchange) checkedOut(ctx context.Context, name string) string {
	top := e.git.Ask(ctx, "rev-parse", "--show-toplevel")
	for top != "" {
		sieve := &linkSieve{top: "/"}
		if e.git.In(top).Run(ctx, nil, sieve, "ls-files", "--stage", "-z") != nil {
			break
		}
		at := slices.IndexFunc(sieve.dirs, func(link string) bool { return strings.HasPrefix("/"+name+"/", link+"/") })
		if at < 0 {
			break
		}
		link := sieve.dirs[at][1:]
		// git gives the path with its links resolved, and the parent's for a submodule that is not checked out.
		if top = filepath.Join(top, link); e.git.In(top).Ask(ctx, "rev-parse", "--show-toplevel") != top {
			break
		} else if name == link {
			return top
		}
		name = name[len(link)+1:]
	}
	return ""
}

// storeFor gives a bare repository inside the host's own, for a submodule that it does not have.
func (e *Exchange) storeFor(ctx context.Context, name string) (string, error) {
	common, err := e.commonDir(ctx)
	if err != nil {
		return "", err
	}
	const longest = 100
	file := url.QueryEscape(name)
	if len(file) > longest {
		file = fmt.Sprintf("%s-%.8x", file[:longest], sha256.Sum256([]byte(name)))
	}
	dir := filepath.Join(common, "sbx", "modules", file+".git")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	return dir, e.git.Run(ctx, nil, nil, "init", "--quiet", "--bare", "--template=", dir)
}
