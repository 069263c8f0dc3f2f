package keeper

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/problem"
)

// A holding is a record, with what may be forgotten at a restart. The slices of one are replaced, never changed.
type holding struct {
	Record
	// seen is the copy at the last round, and awake when it was first seen to run.
	seen  Copy
	awake time.Time
	// asked is when it was first seen to be wanted on another node.
	asked time.Time
	// vouched is the last mark on the lease since which the object has been read.
	vouched string
	// troubles are the last failures, by what was being done.
	troubles [tasks]string
	// refused is when the deletion of its object was last refused, and unwoken when a start last failed.
	refused, unwoken time.Time
}

type task int

const (
	deleting task = iota
	adopting
	waking
	moving
	pausing
	keeping
	backingUp
	tasks
)

func (h holding) problem() string { return cmp.Or(h.troubles[:]...) }

// unsure reports whether failover may have taken it while the node was away.
func (h holding) unsure(mark string) bool {
	return mark != "" && h.vouched != mark && h.Epoch != 0 && h.Phase != gone && h.Phase != superseded
}

func (k *Keeper) holding(id key) (_ holding, found bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if h := k.holdings[id]; h != nil {
		return *h, true
	}
	return holding{}, false
}

// holds leaves out a workspace that is gone.
func (k *Keeper) holds(id key) bool {
	h, found := k.holding(id)
	return found && h.Phase != gone
}

func (k *Keeper) allHoldings() []holding {
	k.mu.Lock()
	defer k.mu.Unlock()
	all := make([]holding, 0, len(k.holdings))
	for _, h := range k.holdings {
		all = append(all, *h)
	}
	return all
}

// note changes what is not recorded.
func (k *Keeper) note(id key, change func(*holding)) holding {
	k.mu.Lock()
	defer k.mu.Unlock()
	h := cmp.Or(k.holdings[id], new(holding))
	change(h)
	return *h
}

// record changes a holding, or begins one. The change holds even if it cannot be saved, so a full disk cannot keep a gate open.
func (k *Keeper) record(id key, change func(*holding)) (holding, error) {
	k.saving.Lock()
	defer k.saving.Unlock()
	k.mu.Lock()
	h := cmp.Or(k.holdings[id], &holding{Record: Record{Tenant: id.tenant, ID: id.id, Phase: gone}})
	change(h)
	now, done := *h, h.Phase == gone && len(h.Spent)+len(h.Notices) == 0 && !h.Purge
	if k.holdings[id] = h; done {
		delete(k.holdings, id)
	}
	k.announce()
	k.mu.Unlock()
	if done {
		return now, k.Ledger.Delete(now.Record)
	}
	return now, k.Ledger.Save(now.Record)
}

// announce is for the holder of mu.
func (k *Keeper) announce() {
	close(k.changed)
	k.changed = make(chan struct{})
}

// trouble keeps the first of a run of failures, so that retries do not rewrite the status. It gives err back.
func (k *Keeper) trouble(id key, t task, what string, err error) error {
	k.note(id, func(h *holding) {
		if err == nil {
			h.troubles[t] = ""
		} else if h.troubles[t] == "" {
			h.troubles[t] = what + ": " + sentence(err)
			k.announce()
		}
	})
	return err
}

// sentence gives the cause and the next step on one line, of a length that suits an object.
func sentence(err error) string {
	p := problem.From(err)
	text := strings.Join(strings.Fields(p.Message), " ")
	if len(text) > 1000 {
		text = strings.ToValidUTF8(text[:1000], "") + "…"
	}
	if p.Hint != "" {
		text += "; " + p.Hint
	}
	return text
}

// with gives a new list that has each of more once, and no empty text.
func with(list []string, more ...string) []string {
	list = slices.Clone(list)
	for _, text := range more {
		if text != "" && !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	return list
}

func without(list []string, less ...string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(text string) bool { return slices.Contains(less, text) })
}
