package netns

import (
	"context"

	"gvisor.dev/gvisor/pkg/state"

	"sbx/pkg/driver/gvisor/internal/saved"
)

// RegisterTypes must be called once before the kernel saves or loads.
func RegisterTypes() {
	for _, t := range []state.Type{&Network{}, &namespace{}, &endWatch{}, &device{}, &table{}, &vethEnd{}, &rebuiltVeth{}, &Proc{}, &sysctl{}} {
		state.Register(t)
	}
}

func (n *Network) fields() saved.Fields {
	return saved.Fields{&n.kernel, &n.clock, &n.namespaces}
}

func (*Network) StateTypeName() string                            { return "netns.Network" }
func (*Network) StateFields() []string                            { return new(Network).fields().Names() }
func (n *Network) StateSave(to state.Sink)                        { n.fields().Save(to) }
func (n *Network) StateLoad(_ context.Context, from state.Source) { n.fields().Load(from) }

func (ns *namespace) fields() saved.Fields {
	return saved.Fields{&ns.Clock, &ns.network, &ns.stack, &ns.devices, &ns.routes, &ns.tracked, &ns.tables}
}

func (*namespace) StateTypeName() string                             { return "netns.namespace" }
func (*namespace) StateFields() []string                             { return new(namespace).fields().Names() }
func (ns *namespace) StateSave(to state.Sink)                        { ns.fields().Save(to) }
func (ns *namespace) StateLoad(_ context.Context, from state.Source) { ns.fields().Load(from) }

func (w *endWatch) fields() saved.Fields {
	return saved.Fields{&w.TransportProtocol, &w.ns}
}

func (*endWatch) StateTypeName() string                            { return "netns.endWatch" }
func (*endWatch) StateFields() []string                            { return new(endWatch).fields().Names() }
func (w *endWatch) StateSave(to state.Sink)                        { w.fields().Save(to) }
func (w *endWatch) StateLoad(_ context.Context, from state.Source) { w.fields().Load(from) }

func (d *device) fields() saved.Fields {
	return saved.Fields{&d.id, &d.bridge, &d.kind, &d.name, &d.mac, &d.mtu, &d.up, &d.addresses, &d.forwarded, &d.disabled, &d.end}
}

func (*device) StateTypeName() string                            { return "netns.device" }
func (*device) StateFields() []string                            { return new(device).fields().Names() }
func (d *device) StateSave(to state.Sink)                        { d.fields().Save(to) }
func (d *device) StateLoad(_ context.Context, from state.Source) { d.fields().Load(from) }

func (t *table) fields() saved.Fields {
	return saved.Fields{&t.ipv6, &t.request, &t.users}
}

func (*table) StateTypeName() string                            { return "netns.table" }
func (*table) StateFields() []string                            { return new(table).fields().Names() }
func (t *table) StateSave(to state.Sink)                        { t.fields().Save(to) }
func (t *table) StateLoad(_ context.Context, from state.Source) { t.fields().Load(from) }

func (e *vethEnd) fields() saved.Fields {
	return saved.Fields{&e.peer, &e.frames}
}

func (*vethEnd) StateTypeName() string                            { return "netns.vethEnd" }
func (*vethEnd) StateFields() []string                            { return new(vethEnd).fields().Names() }
func (e *vethEnd) StateLoad(_ context.Context, from state.Source) { e.fields().Load(from) }

// StateSave takes in the last frames. Only now are all the timers and stacks stopped that could send one.
func (e *vethEnd) StateSave(to state.Sink) {
	if e.peer != nil {
		e.peer.flush()
	}
	e.fields().Save(to)
}

func (p *Proc) fields() saved.Fields {
	return saved.Fields{&p.FilesystemType}
}

func (*Proc) StateTypeName() string                            { return "netns.Proc" }
func (*Proc) StateFields() []string                            { return new(Proc).fields().Names() }
func (p *Proc) StateSave(to state.Sink)                        { p.fields().Save(to) }
func (p *Proc) StateLoad(_ context.Context, from state.Source) { p.fields().Load(from) }

func (s *sysctl) fields() saved.Fields {
	return saved.Fields{&s.original, &s.forwards, &s.ns}
}

func (*sysctl) StateTypeName() string                            { return "netns.sysctl" }
func (*sysctl) StateFields() []string                            { return new(sysctl).fields().Names() }
func (s *sysctl) StateSave(to state.Sink)                        { s.fields().Save(to) }
func (s *sysctl) StateLoad(_ context.Context, from state.Source) { s.fields().Load(from) }

// A veth is in the saved memory only by way of a tap on the same bridge, and that copy is never used.
func (*rebuiltVeth) StateTypeName() string                   { return "netns.rebuiltVeth" }
func (*rebuiltVeth) StateFields() []string                   { return nil }
func (*rebuiltVeth) StateSave(state.Sink)                    {}
func (*rebuiltVeth) StateLoad(context.Context, state.Source) {}
