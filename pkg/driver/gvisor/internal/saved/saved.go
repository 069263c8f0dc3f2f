// Package saved lets types of ours be part of the saved memory of gVisor's
// kernel, whose own types get these methods from a generator.
package saved

import (
	"strconv"

	"gvisor.dev/gvisor/pkg/state"
)

// Fields points to each field of a struct that is to be saved. Positions are
// enough to name them, because memory is restored by the program that saved it.
type Fields []any

func (f Fields) Names() []string {
	names := make([]string, len(f))
	for i := range f {
		names[i] = strconv.Itoa(i)
	}
	return names
}

func (f Fields) Save(to state.Sink) {
	for i, field := range f {
		to.Save(i, field)
	}
}

func (f Fields) Load(from state.Source) {
	for i, field := range f {
		from.Load(i, field)
	}
}
