package qemu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"sbx/internal/base/units"
)

// maxRun is the most of the guest's memory that is read or written at once.
const maxRun = 64 * page

// A mapping is a guest's memory in QEMU's process: a private mapping of a file.
// The kernel knows which of its pages were written, so a capture reads only those.
type mapping struct {
	size int64
	// mapped is a link to the file that QEMU maps.
	mapped string

	pid     int
	address int64
}

// attach finds the mapping in QEMU.
func (r *mapping) attach(pid int) error {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(maps)) {
		var start, end int64
		_, err := fmt.Sscanf(line, "%x-%x", &start, &end)
		if err == nil && end-start == r.size && strings.HasSuffix(line, "/"+filepath.Base(r.mapped)+"\n") {
			r.pid, r.address = pid, start
			return nil
		}
	}
	return errors.New("the guest's memory is not among QEMU's mappings")
}

func (r *mapping) open(name string, flag int) (*os.File, error) {
	return os.OpenFile(fmt.Sprintf("/proc/%d/%s", r.pid, name), flag, 0)
}

// read prefers process_vm_readv, which copies once where mem copies twice, but which some containers forbid.
func (r *mapping) read(mem *os.File, into []byte, offset int64) error {
	local := []unix.Iovec{{Base: &into[0], Len: uint64(len(into))}}
	remote := []unix.RemoteIovec{{Base: uintptr(r.address + offset), Len: len(into)}}
	if n, err := unix.ProcessVMReadv(r.pid, local, remote, 0); err == nil && n == len(into) {
		return nil
	}
	_, err := mem.ReadAt(into, r.address+offset)
	return err
}

// eachWritten visits the pages that the mapping has its own copy of, in runs of at most maxRun bytes.
// Callers that have the same next share the work.
func (r *mapping) eachWritten(next *atomic.Int64, visit func(offset int64, length int) error) error {
	// Documentation/admin-guide/mm/pagemap.rst
	const present, swapped, fromFile = 1 << 63, 1 << 62, 1 << 61
	pagemap, err := r.open("pagemap", os.O_RDONLY)
	if err != nil {
		return err
	}
	defer pagemap.Close()
	const part = 64 * units.MiB
	entries := make([]byte, 8*part/page)
	for offset := next.Add(part) - part; offset < r.size; offset = next.Add(part) - part {
		pages := int(min(part, r.size-offset) / page)
		if _, err := pagemap.ReadAt(entries[:8*pages], (r.address+offset)/page*8); err != nil {
			return err
		}
		written := func(i int) bool {
			entry := binary.NativeEndian.Uint64(entries[8*i:])
			return entry&(present|swapped) != 0 && entry&fromFile == 0
		}
		err := eachRun(pages, written, func(first, count int) error { return visit(offset+int64(first)*page, count*page) })
		if err != nil {
			return err
		}
	}
	return nil
}

// eachRun visits the runs of wanted pages among n, cut to maxRun bytes.
func eachRun(n int, wanted func(int) bool, visit func(first, count int) error) error {
	for first := 0; first < n; {
		count := 0
		for first+count < n && count < maxRun/page && wanted(first+count) {
			count++
		}
		if count > 0 {
			if err := visit(first, count); err != nil {
				return err
			}
		}
		first += max(count, 1)
	}
	return nil
}
