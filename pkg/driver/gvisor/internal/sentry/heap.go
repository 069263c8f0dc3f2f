package sentry

import (
	"encoding/binary"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/usermem"
)

// malloc lowers the break after each large free and raises it again for the next, as git does for
// every file that it compresses. Under gVisor, unmapping those pages and faulting them in again takes longer than the work.
//
// So a heap keeps them mapped, and they are zeroed when it grows back. The break that the program
// believes in is then noted at the end of the last page, and the real one is a byte short of that
// end. Being in the process's own memory, the note goes along with a fork or a capture.
const (
	maxSlack  = 1 << 20
	noteBytes = 16
	noteMagic = 0x9e6b_2d51_c7a3_f408
)

// A heap is that of the task which is calling brk.
type heap struct {
	task *kernel.Task
	// real is the break that the kernel has, and seen the one that the program was last given.
	real, seen hostarch.Addr
}

func keepSlack(t *kernel.Task, _ uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
	h, want := findHeap(t), args[0].Pointer()
	switch {
	case want == 0:
		want = h.seen
	case h.zeroUpTo(want) && h.note(want):
	default:
		want = h.reallyMove(want)
	}
	return uintptr(want), nil, nil
}

func findHeap(t *kernel.Task) heap {
	h := heap{task: t}
	h.real = h.brk(0)
	h.seen = h.real
	var note [noteBytes]byte
	if (h.real + 1).IsPageAligned() {
		_, err := t.CopyInBytes(h.top()-noteBytes, note[:])
		if seen := binary.LittleEndian.Uint64(note[:]); err == nil && binary.LittleEndian.Uint64(note[8:]) == seen^noteMagic && h.inSlack(hostarch.Addr(seen)) {
			h.seen = hostarch.Addr(seen)
		}
	}
	return h
}

// brk gives the real break, which is the old one after a failure.
func (h heap) brk(to hostarch.Addr) hostarch.Addr {
	end, _ := h.task.MemoryManager().Brk(h.task, to)
	return end
}

func (h heap) top() hostarch.Addr { return h.real.MustRoundUp() }

// inSlack reports whether a break would leave a little of the heap's mapping unused, and at least the note's page.
func (h heap) inSlack(end hostarch.Addr) bool {
	if end > h.top()-hostarch.PageSize || h.top()-end > maxSlack {
		return false
	}
	mapping, err := h.task.MemoryManager().FindVMARange(h.top() - 1)
	return err == nil && mapping.Contains(end)
}

// zeroUpTo clears the slack that a new break takes in.
func (h heap) zeroUpTo(end hostarch.Addr) bool {
	from, to := h.seen.MustRoundUp(), min(end, h.top()).MustRoundUp()
	if from >= to {
		return true
	}
	if _, err := h.task.MemoryManager().ZeroOut(h.task, from, int64(to-from), usermem.IOOpts{}); err != nil {
		h.brk(h.seen) // The program had protected those pages.
		return false
	}
	return true
}

func (h heap) note(end hostarch.Addr) bool {
	if !h.inSlack(end) {
		return false
	}
	note := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(end)), uint64(end)^noteMagic)
	_, err := h.task.CopyOutBytes(h.top()-noteBytes, note)
	return err == nil && h.brk(h.top()-1) == h.top()-1
}

// reallyMove leaves no slack, whether or not the kernel accepts the new break.
func (h heap) reallyMove(to hostarch.Addr) hostarch.Addr {
	if h.brk(to) == to {
		return to
	}
	return h.brk(h.seen)
}
