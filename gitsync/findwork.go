package gitsync

import (
	"cmp"
	"context"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/problem"
)

const (
	// maxPlaces bounds the repositories and worktrees of one search.
	maxPlaces = 1000
	// searchWidth is how many commands of a search run at once.
	searchWidth = 4
)

// A place is where git can hold work: a git directory, with its working tree if it has one.
type place struct {
	gitDir, tree string
	// common differs from gitDir for a linked worktree.
	common string
}

func (p place) name() string { return cmp.Or(p.tree, p.gitDir) }

// A finding is the work in one place, by kind.
type finding struct {
	files   []string
	commits map[string]int
	stashes int
	other   []string
}

// FindWork searches a checkout, and every repository and worktree that is in it or linked
// to it, for work that exists only in the guest. It gives a line for each that has some.
//
// Unlike [Guest.Status] it believes no setting that hides a change, and may take long. It changes nothing.
func (g Guest) FindWork(ctx context.Context, r Repo) ([]string, error) {
	places, err := g.findPlaces(ctx, r, func(_ string, err error) error { return err })
	if err != nil {
		return nil, err
	}
	// What the checkout itself has saved is also saved in a clone of it.
	top, err := g.readHistory(ctx, places[0])
	if err != nil {
		return nil, err
	}
	lines := make([]string, len(places))
	err = inParallel(ctx, len(places), func(ctx context.Context, i int) (err error) {
		p, h := places[i], top
		if i > 0 {
			if h, err = g.readHistory(ctx, p); err != nil {
				return err
			}
			h.saved = append(h.saved, top.saved...)
		}
		found, err := g.unsavedHistory(ctx, p, h)
		if err == nil && p.tree != "" {
			found.files, err = g.unsavedFiles(ctx, p, places)
		}
		if work := found.describe(); work != "" {
			lines[i] = short(p.name()) + ": " + work
		}
		return err
	})
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" }), err
}

func (f finding) describe() string {
	s := blank("", "")
	s.Dirty, s.DirtyFiles, s.Unpushed, s.Stashes = len(f.files), f.files, f.commits, f.stashes
	return strings.TrimPrefix(strings.Join(append([]string{Unsaved(s)}, f.other...), "; "), "; ")
}

func inParallel(ctx context.Context, n int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(searchWidth)
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// prelude aims a script's git at the place in $1 and $2, whatever the environment and the
// repository's settings say. A script ends at the first git that fails, in a pipeline too,
// unless it runs that with "command". It puts a NUL after each part of its answer.
const prelude = `command -v git >/dev/null || exit 127
unset GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY GIT_NAMESPACE GIT_TRACE CDPATH
export LC_ALL=C GIT_DIR="$1" GIT_WORK_TREE="${2:-$1}" GIT_OPTIONAL_LOCKS=0 GIT_NO_REPLACE_OBJECTS=1 GIT_NO_LAZY_FETCH=1 GIT_TERMINAL_PROMPT=0
shift 2
trap 'exit 1' TERM
git() { command git -c core.quotePath=false -c core.fsmonitor=false -c log.showSignature=false -c color.ui=false "$@" || kill $$; }
end() { printf '\0'; }
`

// ask runs a script in a place, and gives at least n parts of its answer, and its warnings.
func (g Guest) ask(ctx context.Context, p place, input string, n int, script string, args ...string) (parts []string, warnings string, _ error) {
	out := &hostgit.Capped{Limit: maxAnswer}
	var said hostgit.Tail
	listening := Guest(func(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
		return g(ctx, argv, stdin, stdout, io.MultiWriter(stderr, &said))
	})
	if err := listening.run(ctx, strings.NewReader(input), out, append([]string{"sh", "-c", prelude + script, "sh", p.gitDir, p.tree}, args...)...); err != nil {
		return nil, "", err
	}
	if parts = strings.Split(out.String(), "\x00"); len(parts) <= n {
		return nil, "", problem.New(problem.Conflict, "its shell gave only part of an answer")
	}
	return parts[:len(parts)-1], string(said), nil
}

func linesOf(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// unquote reads a path as git prints it.
func unquote(name string) string {
	if !strings.HasPrefix(name, `"`) {
		return name
	}
	// Unquote would replace the bytes that are not UTF-8.
	var escaped strings.Builder
	for _, b := range []byte(name) {
		if b < 0x80 {
			escaped.WriteByte(b)
		} else {
			escaped.WriteString(`\` + strconv.FormatUint(uint64(b), 8))
		}
	}
	if plain, err := strconv.Unquote(escaped.String()); err == nil {
		return plain
	}
	return name
}

// locateScript gives a place's real paths, its gitlinks and tracked files named HEAD, and then the paths at which there may be more places.
// With $1 it searches the working tree, and with $2 it fails where there is no repository.
// Without find, it misses the repositories that git does not know of.
const locateScript = `if [ -z "$2" ] && ! command git rev-parse --git-dir >/dev/null 2>&1; then end; end; end; end; exit; fi
dir=$(git rev-parse --absolute-git-dir) && common=$(git rev-parse --git-common-dir) && common=$(cd "$common" && pwd -P) || exit
tree=
[ "$GIT_WORK_TREE" = "$GIT_DIR" ] || tree=$(cd "$GIT_WORK_TREE" && pwd -P) || exit
printf '%s\0' "$dir" "$common" "$tree"
[ -z "$tree" ] || { cd "$tree" && git ls-files --stage | sed -n -e '/^160000 /{p;d;}' -e '/\/HEAD"\{0,1\}$/p'; } || exit
end
for linked in "$common"/worktrees/*; do
	[ -f "$linked/HEAD" ] || continue
	printf '%s\0' "$linked/HEAD" "$(cat "$linked/gitdir" 2>/dev/null)"
done
heads='-name HEAD -type f ! -path */logs/HEAD ! -path */refs/remotes/*'
set -f
find "$dir/modules" $heads -print0 2>/dev/null
[ -z "$tree" ] || [ -z "$1" ] || find "$tree" -xdev -name .git -prune -print0 -o $heads -print0 2>/dev/null
exit 0`

// findPlaces gives the checkout first. It goes on without another place if excuse gives nil for its error.
func (g Guest) findPlaces(ctx context.Context, r Repo, excuse func(dir string, err error) error) ([]place, error) {
	var places []place
	// A lead is the path of a .git, or of a git directory's HEAD.
	leads, followed := []string{path.Join(r.Dir, ".git")}, map[string]bool{}
	// A repository that another tracks, as tests' fixtures are, is only files of that one.
	next, tracked := map[string]bool{}, map[string]bool{}
	for len(leads) > 0 {
		for _, lead := range leads {
			followed[lead] = true
		}
		if len(followed) > 4*maxPlaces || len(places) > maxPlaces {
			return nil, problem.New(problem.Conflict, "%s has more than %d repositories and worktrees in it", r.Dir, maxPlaces)
		}
		found, more := make([]place, len(leads)), make([]clues, len(leads))
		failures := make([]error, len(leads))
		_ = inParallel(ctx, len(leads), func(ctx context.Context, i int) error {
			found[i], more[i], failures[i] = g.locate(ctx, leads[i], places)
			return nil
		})
		for i, err := range failures {
			if err != nil && places != nil {
				err = excuse(path.Dir(leads[i]), err)
			}
			if err != nil {
				return nil, err
			}
		}
		if places == nil && found[0].gitDir == "" {
			return nil, problem.New(problem.Conflict, "%s is no longer a repository", r.Dir)
		}
		for _, p := range found {
			places = addPlace(places, p)
		}
		for _, dir := range r.Submodules {
			next[path.Join(dir, ".git")] = true
		}
		for _, c := range more {
			for _, lead := range c.leads {
				next[lead] = true
			}
			for _, head := range c.trackedHeads {
				tracked[head] = true
			}
		}
		leads = slices.DeleteFunc(slices.Sorted(maps.Keys(next)), func(lead string) bool { return followed[lead] || tracked[lead] || len(lead) > maxPath })
		// Working trees come first, since they say what is tracked.
		if trees := slices.DeleteFunc(slices.Clone(leads), func(lead string) bool { return path.Base(lead) != ".git" }); len(trees) > 0 {
			leads = trees
		}
	}
	return places, nil
}

// addPlace merges a git directory that was found by itself with its working tree.
func addPlace(places []place, p place) []place {
	at := slices.IndexFunc(places, func(other place) bool {
		return other.gitDir == p.gitDir && (other.tree == p.tree || other.tree == "" || p.tree == "")
	})
	switch {
	case p.gitDir == "":
	case at < 0:
		return append(places, p)
	case p.tree != "":
		places[at] = p
	}
	return places
}

// clues are what one place says of others.
type clues struct{ leads, trackedHeads []string }

// locate gives the zero place for a lead that is no repository.
func (g Guest) locate(ctx context.Context, lead string, known []place) (_ place, c clues, _ error) {
	at := place{gitDir: path.Dir(lead)}
	if path.Base(lead) == ".git" {
		at = place{gitDir: lead, tree: path.Dir(lead)}
	}
	search, must := "search", ""
	if known == nil {
		must = "must"
	} else if strings.HasPrefix(lead, known[0].tree+"/") && !strings.HasPrefix(lead, known[0].gitDir+"/") {
		search = ""
	}
	parts, _, err := g.ask(ctx, at, "", 4, locateScript, search, must)
	if err != nil || parts[0] == "" {
		return place{}, c, err
	}
	p := place{gitDir: parts[0], common: parts[1], tree: parts[2]}
	for _, entry := range linesOf(parts[3]) {
		if _, name, _ := strings.Cut(entry, "\t"); strings.HasPrefix(entry, "160000 ") {
			c.leads = append(c.leads, path.Join(p.tree, unquote(name), ".git"))
		} else {
			c.trackedHeads = append(c.trackedHeads, path.Join(p.tree, unquote(name)))
		}
	}
	if p.common != p.gitDir {
		c.leads = append(c.leads, path.Join(p.common, "HEAD"))
	}
	for i, lead := range parts[4:] {
		// A worktree may be named from its git directory, whose HEAD is the lead before.
		if !path.IsAbs(lead) {
			lead = path.Join(path.Dir(parts[3+i]), lead)
		}
		if base := path.Base(lead); (base == ".git" || base == "HEAD") && lead != path.Join(p.tree, ".git") {
			c.leads = append(c.leads, lead)
		}
	}
	return p, c, nil
}
