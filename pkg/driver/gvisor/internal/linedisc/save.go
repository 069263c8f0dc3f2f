package linedisc

import (
	"context"

	"gvisor.dev/gvisor/pkg/state"

	"sbx/pkg/driver/gvisor/internal/saved"
)

func (d *Discipline) fields() saved.Fields {
	return saved.Fields{
		&d.termios, &d.typed, &d.input, &d.lineStart, &d.literal, &d.erasing,
		&d.echoes, &d.output, &d.column, &d.lineColumn, &d.stopped, &d.held, &d.status,
	}
}

func (*Discipline) StateTypeName() string                            { return "linedisc.Discipline" }
func (*Discipline) StateFields() []string                            { return new(Discipline).fields().Names() }
func (d *Discipline) StateSave(to state.Sink)                        { d.fields().Save(to) }
func (d *Discipline) StateLoad(_ context.Context, from state.Source) { d.fields().Load(from) }
