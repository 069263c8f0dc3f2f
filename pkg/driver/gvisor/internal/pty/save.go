package pty

import (
	"context"

	"gvisor.dev/gvisor/pkg/state"

	"sbx/pkg/driver/gvisor/internal/linedisc"
	"sbx/pkg/driver/gvisor/internal/saved"
)

// RegisterTypes must be called once before memory is saved or restored.
func RegisterTypes() {
	for _, t := range []state.Type{
		&FilesystemType{}, &filesystem{}, &inode{}, &directory{}, &node{}, &terminal{}, &master{}, &replica{}, &linedisc.Discipline{},
	} {
		state.Register(t)
	}
}

func (*FilesystemType) StateTypeName() string                   { return "pty.FilesystemType" }
func (*FilesystemType) StateFields() []string                   { return nil }
func (*FilesystemType) StateSave(state.Sink)                    {}
func (*FilesystemType) StateLoad(context.Context, state.Source) {}

func (fs *filesystem) fields() saved.Fields {
	return saved.Fields{&fs.Filesystem, &fs.devMinor, &fs.options}
}

func (*filesystem) StateTypeName() string                             { return "pty.filesystem" }
func (*filesystem) StateFields() []string                             { return new(filesystem).fields().Names() }
func (fs *filesystem) StateSave(to state.Sink)                        { fs.fields().Save(to) }
func (fs *filesystem) StateLoad(_ context.Context, from state.Source) { fs.fields().Load(from) }

func (i *inode) fields() saved.Fields { return saved.Fields{&i.InodeAttrs, &i.InodeWatches, &i.locks} }

func (*inode) StateTypeName() string                            { return "pty.inode" }
func (*inode) StateFields() []string                            { return new(inode).fields().Names() }
func (i *inode) StateSave(to state.Sink)                        { i.fields().Save(to) }
func (i *inode) StateLoad(_ context.Context, from state.Source) { i.fields().Load(from) }

func (dir *directory) fields() saved.Fields {
	return saved.Fields{&dir.inode, &dir.OrderedChildren, &dir.uid, &dir.gid, &dir.mode, &dir.limit, &dir.terminals}
}

func (*directory) StateTypeName() string                              { return "pty.directory" }
func (*directory) StateFields() []string                              { return new(directory).fields().Names() }
func (dir *directory) StateSave(to state.Sink)                        { dir.fields().Save(to) }
func (dir *directory) StateLoad(_ context.Context, from state.Source) { dir.fields().Load(from) }

func (n *node) fields() saved.Fields { return saved.Fields{&n.inode, &n.dir, &n.terminal} }

func (*node) StateTypeName() string                            { return "pty.node" }
func (*node) StateFields() []string                            { return new(node).fields().Names() }
func (n *node) StateSave(to state.Sink)                        { n.fields().Save(to) }
func (n *node) StateLoad(_ context.Context, from state.Source) { n.fields().Load(from) }

func (t *terminal) fields() saved.Fields {
	return saved.Fields{
		&t.node, &t.tty, &t.masterWaiters, &t.replicaWaiters, &t.masterClosed, &t.line, &t.size, &t.locked, &t.exclusive,
		&t.packetMode, &t.typingHeld, &t.replicas, &t.deserted, &t.hangUps, &t.leader, &t.foreground,
	}
}

func (*terminal) StateTypeName() string                            { return "pty.terminal" }
func (*terminal) StateFields() []string                            { return new(terminal).fields().Names() }
func (t *terminal) StateSave(to state.Sink)                        { t.fields().Save(to) }
func (t *terminal) StateLoad(_ context.Context, from state.Source) { t.fields().Load(from) }

func (m *master) fields() saved.Fields { return saved.Fields{&m.LockFD, &m.vfsfd, &m.terminal} }

func (*master) StateTypeName() string                            { return "pty.master" }
func (*master) StateFields() []string                            { return new(master).fields().Names() }
func (m *master) StateSave(to state.Sink)                        { m.fields().Save(to) }
func (m *master) StateLoad(_ context.Context, from state.Source) { m.fields().Load(from) }

func (r *replica) fields() saved.Fields {
	return saved.Fields{&r.LockFD, &r.vfsfd, &r.terminal, &r.hangUpsAtOpen, &r.interrupted, &r.deadline}
}

func (*replica) StateTypeName() string                            { return "pty.replica" }
func (*replica) StateFields() []string                            { return new(replica).fields().Names() }
func (r *replica) StateSave(to state.Sink)                        { r.fields().Save(to) }
func (r *replica) StateLoad(_ context.Context, from state.Source) { r.fields().Load(from) }
