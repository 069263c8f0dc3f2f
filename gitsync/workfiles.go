package gitsync

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"
)

// filesScript lists, in turn: the changes that git admits to, the files that no .gitignore
// covers, the changes to files that git was told not to look at, and the submodules.
// A submodule's content is left to its own search.
//
// The third takes an index of just those files, without their flags. One that is
// missing is no work, since that is how a sparse checkout looks.
const filesScript = `cd "$GIT_WORK_TREE" || exit
strict() {
	git -c core.fileMode=true -c core.trustCtime=true -c core.checkStat=default -c core.ignoreStat=false -c core.ignoreCase=false \
		-c core.untrackedCache=false -c core.splitIndex=false -c status.branch=false -c status.renames=false "$@"
}
few() { sed -n 1,10000p; }
strict status --porcelain --untracked-files=no --ignore-submodules=dirty | few
end
strict ls-files --others --exclude-per-directory=.gitignore | few
end
special=$(git ls-files --stage -v | sed -n -e '/^[a-zS] /p' -e '/^[A-RT-Z] 160000 /p')
hidden=$(printf '%s\n' "$special" | sed -n 's/^[a-zS] //p')
if [ -n "$hidden" ]; then
	scratch=$(mktemp -d 2>/dev/null || mktemp -d /dev/shm/sbx.XXXXXX) || exit
	trap 'rm -rf "$scratch"' EXIT
	export GIT_INDEX_FILE="$scratch/index"
	whole() { strict -c core.sparseCheckout=false -c index.sparse=false -c core.hooksPath=/dev/null "$@"; }
	printf '%s\n' "$hidden" | whole update-index --index-info
	whole update-index -q --unmerged --refresh
	whole diff-files --name-only --diff-filter=d --ignore-submodules=dirty | few
fi
end
printf '%s\n' "$special" | sed -n 's/^. 160000 //p'
end`

// strayScript names those of its directories that have something in them.
const strayScript = `cd "$GIT_WORK_TREE" || exit
for dir; do [ ! -d "./$dir" ] || [ -z "$(ls -A "./$dir" 2>&1)" ] || printf '%s\0' "$dir/"; done`

// unreadable matches the warnings with which git passes over a directory or a file.
var unreadable = regexp.MustCompile(`(?m)^(?:warning: could not open directory '(.*)'|([^:\n]*)): Permission denied$`)

// unsavedFiles names the files of a working tree that differ from its HEAD, and those that cannot be read.
func (g Guest) unsavedFiles(ctx context.Context, p place, all []place) (files []string, _ error) {
	parts, warnings, err := g.ask(ctx, p, "", 4, filesScript)
	if err != nil {
		return nil, err
	}
	searched := func(name string) bool {
		return slices.ContainsFunc(all, func(other place) bool { return other.tree == path.Join(p.tree, name) })
	}
	for _, entry := range linesOf(parts[0]) {
		files = append(files, unquote(entry[min(len(entry), len("XY ")):]))
	}
	for _, entry := range linesOf(parts[1] + parts[2]) {
		if name := unquote(entry); !strings.HasSuffix(name, "/") || !searched(name) {
			files = append(files, name)
		}
	}
	for _, match := range unreadable.FindAllStringSubmatch(warnings, -1) {
		files = append(files, match[1]+match[2]+" (unreadable)")
	}
	// git shows nothing of what is put into the directory of a submodule that is not checked out.
	var hollow []string
	for _, entry := range linesOf(parts[3]) {
		if _, name, _ := strings.Cut(entry, "\t"); !searched(unquote(name)) {
			hollow = append(hollow, unquote(name))
		}
	}
	if hollow != nil {
		stray, _, err := g.ask(ctx, p, "", 0, strayScript, hollow...)
		if err != nil {
			return nil, err
		}
		files = append(files, stray...)
	}
	for i := range files {
		files[i] = short(files[i])
	}
	slices.Sort(files)
	return slices.Compact(files), nil
}
