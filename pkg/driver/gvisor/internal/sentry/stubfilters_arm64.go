package sentry

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"

	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap/stubfilter"
)

// stubFilters are the seccomp filters of the guest's processes, compiled for this architecture.
var stubFilters []precompiledseccomp.Program

func stubFilter(name string) (precompiledseccomp.Program, bool) {
	for _, p := range stubFilters {
		if p.Name == name {
			p.Bytecode32 = slices.Clone(p.Bytecode32) // The caller fills its variables in.
			return p, true
		}
	}
	return precompiledseccomp.Program{}, false
}

// mendStubFilters comes before systrap starts. gVisor's Go module holds those filters compiled for
// amd64, whatever it is built for, in a function that nothing can replace or go round.
// So the first instruction of that function becomes a branch to one of the same type.
func mendStubFilters() (err error) {
	if stubFilters, err = stubfilter.PrecompiledPrograms(); err != nil {
		return err
	}
	both := [...]func(string) (precompiledseccomp.Program, bool){systrap.GetPrecompiled, stubFilter}
	from, to := int64(reflect.ValueOf(both[0]).Pointer()), int64(reflect.ValueOf(both[1]).Pointer())
	const branch, reach = 0x14000000, 1 << 27
	if max(to-from, from-to) >= reach {
		return errors.New("the program is too large for a branch to reach its own filters")
	}
	// The kernel writes to code this way without making it writable, and sees to the instruction cache.
	memory, err := os.OpenFile("/proc/self/mem", os.O_WRONLY, 0)
	if err == nil {
		defer memory.Close()
		_, err = memory.WriteAt(binary.LittleEndian.AppendUint32(nil, branch|uint32((to-from)/4)&(1<<26-1)), from)
	}
	if err != nil {
		return fmt.Errorf("give gVisor its filters for arm64: %w", err)
	}
	return nil
}
