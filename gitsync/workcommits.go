package gitsync

import (
	"context"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/timeouts"
)

// originLimit is how long origin may take to say what it has.
const originLimit = 20 * time.Second

// unsavedHistory gives all of a finding but its files.
func (g Guest) unsavedHistory(ctx context.Context, p place, h history) (f finding, err error) {
	if f.commits, err = g.unsavedCommits(ctx, p, h); err != nil {
		return f, err
	}
	// A push leaves no trace for a tag or a note, or for a branch that a shallow clone does not track.
	if h.broker != "" && (len(f.commits) > 0 || h.unsavedTags() != nil) {
		if atOrigin := g.askOrigin(ctx, p, h.broker); atOrigin != nil {
			h.saved = append(h.saved, atOrigin...)
			if f.commits, err = g.unsavedCommits(ctx, p, h); err != nil {
				return f, err
			}
		}
	}
	f.stashes, f.other = h.stashes, h.unfinished
	if names := h.unsavedTags(); names != nil {
		f.other = append(f.other, "tags not known to be pushed: "+short(strings.Join(names, ", ")))
	}
	if h.lfsUnsent && len(f.commits) == 0 {
		unsent, err := g.hasLargeFiles(ctx, p, h)
		if unsent {
			f.other = append(f.other, "LFS content that was pushed only as pointers, because git-lfs has no pre-push hook")
		}
		return f, err
	}
	return f, nil
}

func (h history) unsavedTags() (names []string) {
	for _, tag := range h.ownTags {
		if !slices.Contains(h.saved, tag.hash) {
			names = append(names, tag.name)
		}
	}
	return names
}

// revisions is input for git's --stdin.
func revisions(wanted, unwanted []string) string {
	var text strings.Builder
	for _, hash := range wanted {
		text.WriteString(hash + "\n")
	}
	for _, hash := range unwanted {
		text.WriteString("^" + hash + "\n")
	}
	return text.String()
}

// unsavedCommits counts them by the name of a tip that leads to them.
func (g Guest) unsavedCommits(ctx context.Context, p place, h history) (map[string]int, error) {
	names := map[string]string{}
	for _, hash := range h.saved {
		names[hash] = ""
	}
	var wanted []string
	for _, t := range h.tips {
		if _, seen := names[t.hash]; !seen {
			names[t.hash], wanted = short(t.name), append(wanted, t.hash)
		}
	}
	if wanted == nil {
		return nil, nil
	}
	parts, _, err := g.ask(ctx, p, revisions(wanted, h.saved), 1, `git log --ignore-missing --source --format=%S -n `+maxCounted+` --stdin --; end`)
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, source := range linesOf(parts[0]) {
		counts[names[source]]++
	}
	return counts, nil
}

// askOrigin gives the objects that origin's branches, tags and notes name, or nothing if it cannot be reached.
func (g Guest) askOrigin(ctx context.Context, p place, address string) (hashes []string) {
	ctx, cancel := timeouts.Within(ctx, originLimit)
	defer cancel()
	parts, _, err := g.ask(ctx, p, "", 1, `git ls-remote "$1" | grep -E '[[:space:]]refs/(heads|tags|notes)/'; end`, address)
	if err != nil {
		return nil
	}
	for _, line := range linesOf(parts[0]) {
		hash, _, _ := strings.Cut(line, "\t")
		hashes = append(hashes, hash)
	}
	return hashes
}

// largeFilesScript names the large files that are here, of those that the commits on its input add.
const largeFilesScript = `git rev-list --ignore-missing --stdin | grep -Fx -e "$2" |
	git diff-tree --stdin --root -r -p --text -G'^oid sha256:' | sed -n 's,^+oid sha256:\(..\)\(..\),\1/\2/\1\2,p' |
	while read -r object; do [ ! -f "$1/lfs/objects/$object" ] || echo "$object"; done; end`

// hasLargeFiles reports whether the commits that were made here, and that the host lacks, add files to LFS.
func (g Guest) hasLargeFiles(ctx context.Context, p place, h history) (bool, error) {
	// One argument holds no more.
	for made := range slices.Chunk(h.made, 1000) {
		parts, _, err := g.ask(ctx, p, revisions(h.saved, h.onHost), 1, largeFilesScript, p.common, strings.Join(made, "\n"))
		if err != nil || parts[0] != "" {
			return err == nil, err
		}
	}
	return false, nil
}
