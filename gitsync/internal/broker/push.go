package broker

import (
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/pktline"

	"sbx/gitsync/internal/remote"
	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
)

// maxPush is also GitHub's limit.
const maxPush = 2 << 30

func (c *call) push() error {
	body, err := c.body(maxPush)
	if err != nil {
		return err
	}
	request, err := readCommands(body)
	if err != nil {
		c.Pushed(Push{Repo: c.source.Address, Refusal: malformed(err).Error()})
		return malformed(err)
	}
	c.w.Header().Set("Content-Type", "application/x-"+receivePack+"-result")
	if len(request.updates) == 0 {
		return nil // git probes like this before a large push
	}

	refused := map[string]string{}
	allowed := slices.DeleteFunc(slices.Clone(request.updates), func(u remote.Update) bool {
		why := c.refusal(u)
		if why != "" {
			refused[u.Ref] = "sbx: " + why
		}
		return why != ""
	})
	said := ""
	if request.atomic && len(refused) > 0 {
		refuseAll(refused, allowed, "another ref of this atomic push was refused")
	} else if len(allowed) > 0 {
		var upstream map[string]string
		if upstream, said, err = c.forward(allowed, request.atomic, body); err != nil {
			refuseAll(refused, allowed, explanation(problem.From(err)))
		}
		maps.Copy(refused, upstream)
	}
	for _, u := range request.updates {
		c.Pushed(Push{Repo: c.source.Address, Ref: u.Ref, Old: hexOrEmpty(u.Old), New: hexOrEmpty(u.New), Refusal: refused[u.Ref]})
	}
	// git reads no answer before it has sent everything.
	_, _ = io.Copy(io.Discard, body)
	_, _ = c.w.Write(report(request, refused, said)) // fails only if the guest has gone
	return nil
}

func (c *call) refusal(u remote.Update) string {
	if why := refusal(c.rule, u.Ref); why != "" || c.remote.Local == nil {
		return why
	}
	if !remote.IsBranchOrTag(u.Ref) {
		return "a repository on the host takes only branches and tags"
	} else if u.New.IsZero() {
		return "nothing is deleted in a repository on the host"
	}
	return ""
}

func refuseAll(refused map[string]string, updates []remote.Update, why string) {
	for _, u := range updates {
		refused[u.Ref] = why
	}
}

func hexOrEmpty(hash plumbing.Hash) string {
	if hash.IsZero() {
		return ""
	}
	return hash.String()
}

// forward checks the guest's objects in a repository of their own, so that none enters the mirror, and pushes from there.
func (c *call) forward(updates []remote.Update, atomic bool, pack io.Reader) (refused map[string]string, said string, _ error) {
	l, err := c.lastListing()
	if err != nil {
		return nil, "", err
	}
	view, err := c.view(l, nil)
	if err != nil {
		return nil, "", err
	}
	defer view.Remove()
	if slices.ContainsFunc(updates, func(u remote.Update) bool { return !u.New.IsZero() }) {
		if err := view.Hostile().Run(c.ctx, pack, nil, "index-pack", "--stdin", "--strict", "--fix-thin", "--max-input-size="+strconv.Itoa(maxPush)); err != nil {
			return nil, "", problem.New(problem.Invalid, "the objects were refused: %w", err)
		}
	}
	return c.remote.Push(c.ctx, view.Dir, updates, atomic)
}

func report(request commands, refused map[string]string, said string) (answer []byte) {
	status := packet(nil, "unpack ok\n")
	for _, u := range request.updates {
		if why, found := refused[u.Ref]; found {
			status = packet(status, "ng "+u.Ref+" "+termtext.Line(why)+"\n")
		} else {
			status = packet(status, "ok "+u.Ref+"\n")
		}
	}
	if status = append(status, flush...); !request.sideband {
		return status
	}
	if said != "" {
		answer = packet(answer, "\x02"+said)
	}
	for part := range slices.Chunk(status, pktline.MaxPayloadSize-1) {
		answer = packet(answer, "\x01"+string(part))
	}
	return append(answer, flush...)
}
