package broker

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/pktline"

	"sbx/gitsync/internal/hostgit"
	"sbx/gitsync/internal/remote"
	"sbx/internal/base/problem"
)

const (
	uploadPack  = "git-upload-pack"
	receivePack = "git-receive-pack"

	fetchCapabilities = "multi_ack multi_ack_detailed no-done thin-pack side-band-64k ofs-delta shallow deepen-since deepen-not deepen-relative " +
		"no-progress include-tag allow-tip-sha1-in-want allow-reachable-sha1-in-want"
	// Push options are left out: on some servers they merge or skip checks.
	pushCapabilities = "report-status delete-refs side-band-64k quiet atomic ofs-delta"

	maxFetchRequest = 16 << 20
	// maxOtherRefs bounds the refs beside branches and tags that one fetch may ask for.
	maxOtherRefs = 1000
	flush        = "0000"
)

// packet appends text as one pkt-line, cut short if it does not fit.
func packet(to []byte, text string) []byte {
	text = text[:min(len(text), pktline.MaxPayloadSize)]
	return fmt.Appendf(to, "%04x%s", len(text)+len(flush), text)
}

func (c *call) list() (remote.Listing, error) {
	l, err := c.remote.List(c.ctx)
	if err != nil {
		return l, err
	}
	if c.remote.Local != nil {
		// Stashes and the like are the user's own.
		maps.DeleteFunc(l.Refs, func(name string, _ plumbing.Hash) bool { return !remote.IsBranchOrTag(name) })
	}
	c.listings.Store(c.source, l)
	return l, nil
}

func (c *call) lastListing() (remote.Listing, error) {
	if l, found := c.listings.Load(c.source); found {
		return l.(remote.Listing), nil
	}
	return c.list()
}

func (c *call) advertise(service string) error {
	if service == receivePack && c.rule == None {
		why := refusal(None, "")
		if c.source.FetchOnly {
			why = "a submodule can only be fetched; to push it, give it to `sbx create` as another --repo"
		}
		c.Pushed(Push{Repo: c.source.Address, Refusal: why})
		return problem.New(problem.Conflict, "%s", why)
	}
	l, err := c.list()
	if err != nil {
		return err
	}
	var lines []string
	capabilities := pushCapabilities
	if service == uploadPack {
		capabilities = fetchCapabilities
		if head, found := l.Refs["refs/heads/"+l.Branch]; found {
			lines, capabilities = append(lines, head.String()+" HEAD"), capabilities+" symref=HEAD:refs/heads/"+l.Branch
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.Refs)) {
		lines = append(lines, l.Refs[name].String()+" "+name)
		if peeled, found := l.Peeled[name]; found && service == uploadPack {
			lines = append(lines, peeled.String()+" "+name+"^{}")
		}
	}
	if lines == nil {
		lines = []string{plumbing.ZeroHash.String() + " capabilities^{}"}
	}
	lines[0] += "\x00" + capabilities

	answer := append(packet(nil, "# service="+service+"\n"), flush...)
	for _, line := range lines {
		answer = packet(answer, line+"\n")
	}
	c.w.Header().Set("Content-Type", "application/x-"+service+"-advertisement")
	_, _ = c.w.Write(append(answer, flush...)) // fails only if the guest has gone
	return nil
}

// view gives a repository with the listing's branches and tags, and the other refs named. The caller removes it.
func (c *call) view(l remote.Listing, others []string) (hostgit.View, error) {
	store, err := c.remote.Fetch(c.ctx, l, remote.Want{Refs: others})
	if err != nil {
		return hostgit.View{}, err
	}
	view, err := c.options.Git.NewView(c.Scratch, store.GitDir)
	if err != nil {
		return view, err
	}
	refs := maps.Clone(l.Refs)
	maps.DeleteFunc(refs, func(name string, _ plumbing.Hash) bool {
		return !remote.IsBranchOrTag(name) && !slices.Contains(others, name)
	})
	if err := view.Write("packed-refs", hostgit.PackedRefs(refs)); err != nil {
		view.Remove()
		return view, err
	}
	return view, nil
}

func (c *call) fetch() error {
	body, err := c.body(maxFetchRequest)
	if err != nil {
		return err
	}
	request, err := io.ReadAll(body)
	if err != nil {
		return malformed(err)
	}
	l, err := c.lastListing()
	if err != nil {
		return err
	}
	view, err := c.view(l, otherRefs(l, wants(request)))
	if err != nil {
		return err
	}
	defer view.Remove()
	c.w.Header().Set("Content-Type", "application/x-"+uploadPack+"-result")
	// The first version of the protocol sends only what the refs lead to. It tells the guest of its own failures.
	_ = view.Set("uploadpack.allowAnySHA1InWant", "false").Set("uploadpack.allowReachableSHA1InWant", "true").
		Run(c.ctx, bytes.NewReader(request), c.w, "upload-pack", "--stateless-rpc", view.Dir)
	return nil
}

func wants(request []byte) map[plumbing.Hash]bool {
	wanted := map[plumbing.Hash]bool{}
	for lines := pktline.NewScanner(bytes.NewReader(request)); lines.Scan(); {
		if words := strings.Fields(string(lines.Bytes())); len(words) >= 2 && words[0] == "want" && plumbing.IsHash(words[1]) {
			wanted[plumbing.NewHash(words[1])] = true
		}
	}
	return wanted
}

// otherRefs names the refs, such as those of pull requests, that the mirror has only on demand.
func otherRefs(l remote.Listing, wanted map[plumbing.Hash]bool) (names []string) {
	for name, hash := range l.Refs {
		if remote.IsBranchOrTag(name) {
			delete(wanted, hash)
		}
	}
	for name, hash := range l.Refs {
		if wanted[hash] && len(names) < maxOtherRefs {
			names = append(names, name)
			delete(wanted, hash)
		}
	}
	return names
}
