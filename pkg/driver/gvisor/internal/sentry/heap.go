package sentry

import (
	"encoding/binary"
	"hash/maphash"
	"sync"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/limits"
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

// A heap is that of the task which is making a system call.
type heap struct {
	task *kernel.Task
	// real is the break that the kernel has, and seen the one that the program was last given.
	real, seen hostarch.Addr
}

// heapLocks keep one thread from dropping the slack that another has just taken in. Several heaps share each.
var (
	heapLocks [64]sync.Mutex
	heapSeed  = maphash.MakeSeed()
)

func lockHeap(t *kernel.Task) (_ heap, unlock func()) {
	mu := &heapLocks[maphash.Comparable(heapSeed, t.MemoryManager())%uint64(len(heapLocks))]
	mu.Lock()
	return findHeap(t), mu.Unlock
}

func keepSlack(t *kernel.Task, _ uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
	h, unlock := lockHeap(t)
	defer unlock()
	return uintptr(h.move(args[0].Pointer())), nil, nil
}

// yieldSlack unmaps the slack before a call whose first two arguments are a range that reaches into it, or with always before any.
// The program takes those addresses for free, and must neither lose the note nor have its own mapping zeroed.
func yieldSlack(call kernel.SyscallFn, always bool) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		if r, ok := args[0].Pointer().ToRange(args[1].Uint64()); always || ok && r.Start != 0 {
			h, unlock := lockHeap(t)
			if h.seen != h.real && (always || h.slack().Overlaps(r)) {
				h.dropSlack()
			}
			unlock()
		}
		return call(t, number, args)
	}
}

func findHeap(t *kernel.Task) heap {
	h := heap{task: t}
	h.real, _ = t.MemoryManager().Brk(t, 0) // It fails, and gives the break.
	h.seen = h.real
	var note [noteBytes]byte
	if (h.real + 1).IsPageAligned() {
		_, err := t.CopyInBytes(h.top()-noteBytes, note[:])
		if seen := binary.LittleEndian.Uint64(note[:]); err == nil && binary.LittleEndian.Uint64(note[8:]) == seen^noteMagic && h.near(hostarch.Addr(seen)) {
			h.seen = hostarch.Addr(seen)
		}
	}
	return h
}

// move gives the break that the program now has, which is the old one after a failure.
func (h heap) move(to hostarch.Addr) hostarch.Addr {
	switch {
	case to == 0:
	case h.canKeep(to) && h.brk(h.top()-1) && h.zeroUpTo(to) && h.note(to):
		return to
	case h.brk(to):
		if h.zeroUpTo(to) {
			return to
		}
		h.dropSlack()
	}
	return h.seen
}

func (h heap) brk(to hostarch.Addr) bool {
	_, err := h.task.MemoryManager().Brk(h.task, to)
	return err == nil
}

// dropSlack disregards RLIMIT_DATA, which may have been lowered to less than the heap.
func (h heap) dropSlack() {
	_, _ = h.task.MemoryManager().Brk(context.WithValue(h.task, limits.CtxLimits, limits.NewLimitSet()), h.seen)
}

func (h heap) top() hostarch.Addr { return h.real.MustRoundUp() }

func (h heap) slack() hostarch.AddrRange {
	return hostarch.AddrRange{Start: h.seen.MustRoundUp(), End: h.top()}
}

// near reports whether a break would leave a little of the heap unused, and at least the note's page.
func (h heap) near(end hostarch.Addr) bool {
	return end <= h.top()-hostarch.Addr(hostarch.PageSize) && h.top()-end <= maxSlack
}

// canKeep reports whether what lies above a break can pass for new pages later. It cannot if the
// program has mapped something else there, or has changed a part of it. MADV_DONTFORK is undone.
func (h heap) canKeep(end hostarch.Addr) bool {
	if !h.near(end) {
		return false
	}
	memory := h.task.MemoryManager()
	mapping, err := memory.FindVMARange(h.top() - 1)
	if err != nil || !mapping.Contains(end) {
		return false
	}
	if _, _, err := memory.FindVMAByName(mapping, "[heap]"); err != nil {
		return false
	}
	from := end.MustRoundUp()
	return memory.SetDontFork(from, uint64(h.top()-from), false) == nil
}

// zeroUpTo clears the slack that a new break takes in.
func (h heap) zeroUpTo(end hostarch.Addr) bool {
	from, to := h.seen.MustRoundUp(), min(end, h.top()).MustRoundUp()
	if from >= to {
		return true
	}
	_, err := h.task.MemoryManager().ZeroOut(h.task, from, int64(to-from), usermem.IOOpts{})
	return err == nil
}

func (h heap) note(end hostarch.Addr) bool {
	note := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(end)), uint64(end)^noteMagic)
	_, err := h.task.CopyOutBytes(h.top()-noteBytes, note)
	return err == nil
}
