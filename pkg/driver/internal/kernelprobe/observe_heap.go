package kernelprobe

import (
	"bytes"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

func heaps() map[string]observation {
	// A process has one break, so these cannot run at the same time.
	return map[string]observation{"heap: the break moves, keeps what is below it and gives new pages zeroed": func() string {
		if outcome := walkBreak(); outcome != say(nil) {
			return outcome
		}
		return disturbBreak()
	}}
}

func brk(to int) int { return must(call(unix.SYS_BRK, uintptr(to))) }

// disturbBreak changes the mappings around a break that is lowered, and then raises it again.
func disturbBreak() string {
	memory := must(os.OpenFile("/proc/self/mem", os.O_RDWR, 0))
	defer memory.Close()
	page, first := os.Getpagesize(), brk(0)
	start := (first + page - 1) / page * page
	// on makes a call for a run of the heap's pages. Linux refuses some, since nothing is mapped there.
	on := func(number uintptr, from, pages int, more ...uintptr) func() {
		return func() {
			_, _ = call(number, append([]uintptr{uintptr(start + from*page), uintptr(pages * page)}, more...)...)
		}
	}
	const writable, shared = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_FIXED
	file := must(unix.MemfdCreate("heap", unix.MFD_CLOEXEC))
	defer unix.Close(file)
	check(unix.Ftruncate(file, int64(64*page)))
	nothing, ones := func() {}, bytes.Repeat([]byte{1}, 64*page)
	for _, c := range []struct {
		name          string
		before, after func()
	}{
		{"mprotect of the last page", nothing, on(unix.SYS_MPROTECT, 4, 1, unix.PROT_READ)},
		{"mprotect above", nothing, on(unix.SYS_MPROTECT, 8, 1, unix.PROT_NONE)},
		{"munmap above", nothing, on(unix.SYS_MUNMAP, 8, 1)},
		{"madvise above", nothing, on(unix.SYS_MADVISE, 60, 4, unix.MADV_DONTNEED)},
		{"mmap above", nothing, on(unix.SYS_MMAP, 32, 32, writable, shared, uintptr(file), 0)},
		{"mmap of what is freed", on(unix.SYS_MMAP, 2, 62, writable, shared, uintptr(file), 0), nothing},
	} {
		must(unix.Pwrite(file, ones, 0))
		brk(start + len(ones))
		must(memory.WriteAt(ones, int64(start)))
		low, high := start+4*page+100, start+16*page
		c.before()
		brk(low)
		c.after()
		if brk(0) != low || brk(high) != high {
			return say(Broken, "the break is wrong after", c.name)
		}
		grown, stored := make([]byte, 11*page), make([]byte, len(ones))
		must(memory.ReadAt(grown, int64(high-len(grown))))
		if must(unix.Pread(file, stored, 0)); !bytes.Equal(grown, make([]byte, len(grown))) || !bytes.Equal(stored, ones) {
			return say(Broken, "the contents are wrong after", c.name)
		}
		brk(first)
		on(unix.SYS_MUNMAP, 0, 64)()
	}
	return say(nil)
}

func walkBreak() string {
	memory := must(os.OpenFile("/proc/self/mem", os.O_RDWR, 0))
	defer memory.Close()
	page, first, random := os.Getpagesize(), brk(0), rand.New(rand.NewPCG(1, 1))
	defer brk(first)
	start := (first + page - 1) / page * page
	// model is the heap from start to the end of the break's page.
	var model []byte
	for step, size := 0, 0; step < 400; step++ {
		reach := []int{64, 8 << 10, 300 << 10, 3 << 19}[random.IntN(4)]
		size = min(max(size+random.IntN(2*reach)-reach, 0), 3<<20)
		if random.IntN(4) == 0 {
			size |= page - 1
		}
		// Neither of these can be had, so each gives the present break.
		if refused := []int{0, 1, 1 << 46}[random.IntN(3)]; brk(start+size) != start+size || brk(refused) != start+size {
			return say(Broken, "the break is wrong at step", step)
		}
		pages := (size + page - 1) / page * page
		model = append(model[:min(pages, len(model))], make([]byte, max(pages-len(model), 0))...)
		found := make([]byte, pages)
		if must(memory.ReadAt(found, int64(start))); !bytes.Equal(found, model) {
			return say(Broken, "the contents are wrong at step", step)
		}
		copy(model, bytes.Repeat([]byte{byte(step) | 1}, size))
		must(memory.WriteAt(model, int64(start)))
	}
	return say(nil)
}
