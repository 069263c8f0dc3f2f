package kernelprobe

import (
	"bytes"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

func heaps() map[string]observation {
	return map[string]observation{"heap: the break moves, keeps what is below it and gives new pages zeroed": walkBreak}
}

func walkBreak() string {
	brk := func(to int) int { return must(call(unix.SYS_BRK, uintptr(to))) }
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
