package gitsync

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/internal/base/gitaddr"
	"sbx/internal/base/link"
	"sbx/internal/state/checkouts"
)

const remoteRefs = "refs/remotes/"

// A history is the refs of a place, sorted into what is known to be outside the guest and what is not.
type history struct {
	// saved are the objects that exist outside, with all that they lead to.
	saved []string
	// tips may be work. The first that leads to a commit lends it its name.
	tips []tip
	// ownTags are the annotated tags that bear the guest's name. Their messages may be work.
	ownTags []tip
	// made are the commits that the reflog says were made here.
	made []string
	// onHost are those of saved that the host has, with their large files.
	onHost []string

	stashes    int
	unfinished []string
	// broker is the address at which origin can be asked, if there is one.
	broker string
	// lfsUnsent says that there are large files, and no hook that sends them with a push.
	lfsUnsent bool
}

type tip struct{ name, hash string }

// historyScript's parts are in the order of the constants below.
// A repository is as old as the oldest entry of its directory, since some are never touched again.
const historyScript = `common=$1
git for-each-ref --format='%(objectname) %(objecttype) %(refname) %(creatordate:unix) %(taggeremail)'; end
if [ -d "$common/reftable" ]; then git for-each-ref --format='%(objectname) %(refname)'; else cat "$common/packed-refs" 2>/dev/null; fi; end
stat -c %Y "$common"/* 2>/dev/null; end
git remote -v; end
cat /proc/sys/kernel/hostname 2>/dev/null; end
command git var GIT_COMMITTER_IDENT 2>/dev/null; end
command git symbolic-ref -q HEAD >/dev/null || command git rev-parse -q --verify HEAD; end
! command git rev-parse -q --verify HEAD >/dev/null || git log -g -n 10000 --format='%H %gs' HEAD -- | cut -c 1-200; end
! command git rev-parse -q --verify refs/stash >/dev/null || { git log -g --format=%h refs/stash -- | grep . || echo unlogged; }; end
for state in rebase-merge rebase-apply rebase-apply/applying MERGE_HEAD sequencer; do [ ! -e "$GIT_DIR/$state" ] || echo "$state"; done; end
for stash in rebase-merge/autostash rebase-apply/autostash; do [ ! -s "$GIT_DIR/$stash" ] || echo "$stash"; done
command git rev-parse -q --verify MERGE_AUTOSTASH; end
sed -n 1,10000p "$GIT_DIR/FETCH_HEAD" 2>/dev/null; end
cd "$GIT_WORK_TREE" || exit
[ -z "$(ls "$common/lfs/objects" 2>/dev/null)" ] || grep -qs lfs "$(git rev-parse --git-path hooks)/pre-push" || echo unsent; end`

const (
	partRefs = iota
	partPacked
	partTimes
	partRemotes
	partHostname
	partIdentity
	partDetached
	partReflog
	partStashes
	partUnfinished
	partAutostashes
	partFetched
	partLFS
	historyParts
)

// birthSlack covers the seconds by which a checkout's files are backdated.
const birthSlack = 3

func (g Guest) readHistory(ctx context.Context, p place) (h history, _ error) {
	parts, _, err := g.ask(ctx, p, "", historyParts, historyScript, p.common)
	if err != nil {
		return h, err
	}
	hostname := strings.TrimSpace(parts[partHostname])
	remotes := readRemotes(parts[partRemotes], hostname)
	h.broker = remotes.broker
	h.sortRefs(p, parts, remotes)
	h.readFetched(linesOf(parts[partFetched]), linesOf(parts[partReflog]), hostname)
	if head := strings.TrimSpace(parts[partDetached]); head != "" {
		h.tips = append(h.tips, tip{"HEAD", head})
	}
	h.readReflog(linesOf(parts[partReflog]))
	h.stashes = len(linesOf(parts[partAutostashes]))
	if p.gitDir == p.common {
		h.stashes += len(linesOf(parts[partStashes]))
		h.lfsUnsent = parts[partLFS] != ""
	}
	switch states := linesOf(parts[partUnfinished]); {
	case slices.Contains(states, "rebase-apply/applying"):
		h.unfinished = []string{"an unfinished git am"}
	case slices.Contains(states, "rebase-merge"), slices.Contains(states, "rebase-apply"):
		h.unfinished = []string{"an unfinished rebase"}
	case slices.Contains(states, "MERGE_HEAD"):
		h.unfinished = []string{"an unfinished merge"}
	case slices.Contains(states, "sequencer"):
		h.unfinished = []string{"an unfinished cherry-pick or revert"}
	}
	return h, nil
}

func (h *history) sortRefs(p place, parts []string, remotes remoteSet) {
	// A tag says nothing of where it came from. But a clone packs its refs, so
	// one that is still packed, and older than the repository, came with it.
	packed, birth := map[string]bool{}, int64(0)
	if remotes.outside["origin"] || strings.Contains(parts[partRefs], " "+onHost) {
		for _, line := range linesOf(parts[partPacked]) {
			packed[line] = true
		}
	}
	for _, text := range strings.Fields(parts[partTimes]) {
		if at, err := strconv.ParseInt(text, 10, 64); err == nil && (birth == 0 || at < birth) {
			birth = at
		}
	}
	var others []tip
	for _, line := range linesOf(parts[partRefs]) {
		words := append(strings.SplitN(line, " ", 5), "", "", "", "")
		hash, kind, ref, tagger := words[0], words[1], words[2], words[4]
		date, _ := strconv.ParseInt(words[3], 10, 64) // a blob has none
		under := func(prefixes ...string) bool {
			return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(ref, prefix) })
		}
		switch {
		case under(onHost):
			h.saved, h.onHost = append(h.saved, hash), append(h.onHost, hash)
		case remotes.vouchFor(ref), under(tags, tracking) && packed[hash+" "+ref] && date <= birth+birthSlack:
			h.saved = append(h.saved, hash)
		case ref == "refs/stash", under("refs/prefetch/"):
		case p.gitDir != p.common && !under("refs/worktree/", "refs/bisect/", "refs/rewritten/"):
			// The rest are shared, and are the main worktree's to report.
		case under(heads):
			h.tips = append(h.tips, tip{strings.TrimPrefix(ref, heads), hash})
		default:
			others = append(others, tip{ref, hash})
			if identity := parts[partIdentity]; kind == "tag" && (identity == "" || strings.Contains(identity, tagger)) {
				h.ownTags = append(h.ownTags, tip{strings.TrimPrefix(ref, tags), hash})
			}
		}
	}
	h.tips = append(h.tips, others...)
}

// readFetched counts as saved what the last fetch brought from outside. Package managers
// and CI scripts fetch one commit and check it out, which leaves no other trace.
func (h *history) readFetched(entries, reflog []string, hostname string) {
	workedIn := slices.ContainsFunc(reflog, func(entry string) bool {
		_, what, _ := strings.Cut(entry, " ")
		verb, _, _ := strings.Cut(what, ":")
		return !slices.Contains([]string{"clone", "checkout", "reset"}, verb)
	})
	for _, entry := range entries {
		// Its last field is an address, or something like "branch 'main' of ADDRESS".
		fields := strings.SplitN(entry, "\t", 3)
		address := fields[len(fields)-1]
		if what, source, named := strings.Cut(address, "' of "); named {
			// Asked by its hash for a commit that it has, git writes the entry without the server's word.
			if address = source; workedIn && plumbing.IsHash(strings.ToLower(strings.TrimPrefix(what, "'"))) {
				continue
			}
		}
		if plumbing.IsHash(fields[0]) && isOutside(address, hostname) {
			h.saved = append(h.saved, fields[0])
		}
	}
}

// readReflog finds the commits that were made on a detached HEAD and left there,
// as `git submodule update` does without a word. What was amended, reset or
// deleted with its branch was given up on purpose, and is not work.
func (h *history) readReflog(entries []string) {
	made := map[string]bool{}
	for _, entry := range slices.Backward(entries) {
		hash, what, _ := strings.Cut(entry, " ")
		verb, _, _ := strings.Cut(strings.Replace(what, ":", " ", 1), " ")
		if slices.Contains([]string{"commit", "cherry-pick", "revert", "am", "merge"}, verb) && !strings.HasSuffix(what, "Fast-forward") && !made[hash] {
			made[hash], h.made = true, append(h.made, hash)
		}
		move, _ := strings.CutPrefix(what, "checkout: moving from ")
		if from, _, _ := strings.Cut(move, " "); made[from] && from != hash {
			h.tips = append(h.tips, tip{"the former HEAD " + from[:min(len(from), 12)], from})
		}
	}
}

// A remoteSet says of each remote whether all its addresses are outside the guest.
type remoteSet struct {
	outside map[string]bool
	broker  string
}

// readRemotes reads `git remote -v`, which has applied insteadOf and pushInsteadOf.
func readRemotes(listing, hostname string) remoteSet {
	set := remoteSet{outside: map[string]bool{}}
	for _, line := range linesOf(listing) {
		name, rest, _ := strings.Cut(line, "\t")
		address, _, _ := strings.Cut(rest, " (")
		outside, seen := set.outside[name]
		set.outside[name] = (outside || !seen) && isOutside(address, hostname)
		if name == "origin" && strings.HasPrefix(address, checkouts.BrokerURL) {
			set.broker = address
		}
	}
	return set
}

func isOutside(address, hostname string) bool {
	a, err := gitaddr.Parse(address)
	if err != nil || a.Scheme == "file" {
		return false
	}
	host := strings.TrimSuffix(strings.ToLower(strings.Trim(a.Host, "[]")), ".")
	if ip, err := netip.ParseAddr(host); err == nil {
		ip = ip.Unmap()
		return !ip.IsLoopback() && !ip.IsUnspecified() && ip != link.GuestIP
	}
	return host != strings.ToLower(hostname) && !strings.HasSuffix("."+host, ".localhost") && !slices.Contains([]string{"ip6-localhost", "ip6-loopback"}, host)
}

// vouchFor reports whether a ref tracks something outside the guest.
func (s remoteSet) vouchFor(ref string) bool {
	// A remote's name may have slashes, and the longest that fits has the ref.
	for name, tracks := strings.CutPrefix(ref, remoteRefs); tracks && strings.Contains(name, "/"); {
		name = name[:strings.LastIndex(name, "/")]
		if outside, known := s.outside[name]; known {
			return outside
		}
	}
	return strings.HasPrefix(ref, fromHost)
}
