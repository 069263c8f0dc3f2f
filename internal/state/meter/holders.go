package meter

import (
	"cmp"
	"time"
)

// A holder is a holding as the book has it.
type holder struct {
	Holding
	// Booked is the time up to which it has been charged.
	Booked instant `json:"booked"`
	// pays is the bytes of the files for which it is the payer.
	pays int64
}

func (h *holder) before(other *holder) bool {
	return cmp.Or(cmp.Compare(h.Rank, other.Rank), cmp.Compare(h.Holder, other.Holder)) < 0
}

// A file is paid for by one of those that have it, so a fork costs what it adds, and nothing is counted twice.
type file struct {
	holders map[*holder]struct{}
	payer   *holder
}

// hold charges all whose bytes a holding changes, up to its time.
func (b *Book) hold(at instant, h Holding) {
	if !h.Since.IsZero() {
		at = min(at, instantOf(h.Since))
	}
	h.Since = time.Time{}
	old := b.holders[h.Holder]
	if old != nil {
		at = max(at, old.Booked)
		b.charge(old, at)
		delete(b.holders, h.Holder)
	}
	// The new comes first, so that a file which stays does not pass through other hands.
	if len(h.Files) > 0 {
		b.holders[h.Holder] = &holder{Holding: h, Booked: at}
		b.join(b.holders[h.Holder], at)
	}
	if old != nil {
		b.leave(old, at)
	}
}

func (b *Book) join(h *holder, at instant) {
	for name := range h.Files {
		f := b.files[name]
		if f == nil {
			f = &file{holders: map[*holder]struct{}{}}
			b.files[name] = f
		}
		if f.holders[h] = struct{}{}; f.payer == nil || !f.payer.before(h) {
			b.pass(name, f, h, at)
		}
	}
}

func (b *Book) leave(h *holder, at instant) {
	for name := range h.Files {
		f := b.files[name]
		if delete(f.holders, h); len(f.holders) == 0 {
			delete(b.files, name)
		} else if f.payer == h {
			var heir *holder
			for other := range f.holders {
				if heir == nil || other.before(heir) {
					heir = other
				}
			}
			b.pass(name, f, heir, at)
		}
	}
}

func (b *Book) pass(name string, f *file, to *holder, at instant) {
	if f.payer != nil {
		b.charge(f.payer, at)
		f.payer.pays -= f.payer.Files[name]
	}
	b.charge(to, at)
	f.payer, to.pays = to, to.pays+to.Files[name]
}

func (b *Book) charge(h *holder, until instant) {
	if until <= h.Booked {
		return
	}
	if h.pays > 0 && h.Rank != Free {
		used := amounts{storage: gib(h.pays) * time.Duration(until-h.Booked).Hours()}
		b.recent = append(b.recent, span{stretch{h.Booked, until}, h.Subject, used})
	}
	h.Booked = until
}

// Holdings gives what each holder was last reported to have.
func (b *Book) Holdings() map[string]Holding {
	all := make(map[string]Holding, len(b.holders))
	for name, h := range b.holders {
		all[name] = h.Holding
	}
	return all
}
