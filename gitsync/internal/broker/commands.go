package broker

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/pktline"

	"sbx/gitsync/internal/hostgit"
	"sbx/gitsync/internal/remote"
)

const (
	maxUpdates  = 500
	maxShallows = 100_000
)

// commands are the front of a push.
type commands struct {
	updates          []remote.Update
	sideband, atomic bool
}

// readCommands reads up to the pack, and takes only what git's own client sends.
func readCommands(r io.Reader) (c commands, _ error) {
	shallows := 0
	lines := pktline.NewScanner(r)
	for lines.Scan() {
		if len(lines.Bytes()) == 0 {
			return c, nil
		}
		line, capabilities, hasCapabilities := strings.Cut(strings.TrimSuffix(string(lines.Bytes()), "\n"), "\x00")
		words := strings.Split(line, " ")
		// The mirror has the whole history, so where the guest's ends does not matter.
		if shallows++; len(words) == 2 && words[0] == "shallow" && shallows <= maxShallows {
			continue
		}
		if len(words) != 3 || !plumbing.IsHash(words[0]) || !plumbing.IsHash(words[1]) || hasCapabilities && len(c.updates) > 0 {
			return c, errors.New("a line is not a command")
		}
		u := remote.Update{Ref: words[2], Old: plumbing.NewHash(words[0]), New: plumbing.NewHash(words[1])}
		switch {
		case !hostgit.ValidRef(u.Ref):
			return c, fmt.Errorf("%.100q is not the name of a ref", u.Ref)
		case slices.ContainsFunc(c.updates, func(other remote.Update) bool { return other.Ref == u.Ref }):
			return c, fmt.Errorf("%.100q comes twice", u.Ref)
		case len(c.updates) == maxUpdates:
			return c, fmt.Errorf("one push may change %d refs at most", maxUpdates)
		}
		c.updates = append(c.updates, u)
		if hasCapabilities {
			asked := strings.Fields(capabilities)
			c.sideband, c.atomic = slices.Contains(asked, "side-band-64k"), slices.Contains(asked, "atomic")
		}
	}
	if err := lines.Err(); err != nil {
		return c, err
	}
	return c, io.ErrUnexpectedEOF
}
