package microvm

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// Mapped is a file as a runtime has mapped it, privately: a write changes only the runtime's memory.
// Offsets are those of the file, and none leads outside the mappings.
type Mapped struct {
	mem     *os.File
	regions []region
}

type region struct{ start, end, offset int64 }

// OpenMapped finds the mappings that the process pid has of a file of that name.
func OpenMapped(pid int, name string) (*Mapped, error) {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return nil, err
	}
	m := &Mapped{}
	for line := range strings.Lines(string(maps)) {
		var r region
		if _, err := fmt.Sscanf(line, "%x-%x rw-p %x", &r.start, &r.end, &r.offset); err == nil && strings.HasSuffix(line, "/"+name+"\n") {
			m.regions = append(m.regions, r)
		}
	}
	if len(m.regions) == 0 {
		return nil, errors.New("its memory is not among the runtime's mappings")
	}
	m.mem, err = os.OpenFile(fmt.Sprintf("/proc/%d/mem", pid), os.O_RDWR, 0)
	return m, err
}

func (m *Mapped) Close() error { return m.mem.Close() }

func (m *Mapped) ReadAt(b []byte, offset int64) (int, error) {
	return m.transfer(m.mem.ReadAt, b, offset)
}

func (m *Mapped) WriteAt(b []byte, offset int64) (int, error) {
	return m.transfer(m.mem.WriteAt, b, offset)
}

func (m *Mapped) transfer(call func([]byte, int64) (int, error), b []byte, offset int64) (done int, err error) {
	for before := -1; done < len(b); {
		if done == before {
			return done, fmt.Errorf("byte %d of the guest's memory is not mapped", offset+int64(done))
		}
		before = done
		for _, r := range m.regions {
			if at := r.start + offset + int64(done) - r.offset; r.start <= at && at < r.end {
				n, err := call(b[done:][:min(int64(len(b)-done), r.end-at)], at)
				if done += n; err != nil {
					return done, err
				}
			}
		}
	}
	return done, nil
}
