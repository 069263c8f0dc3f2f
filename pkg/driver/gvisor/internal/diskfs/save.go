package diskfs

import (
	gocontext "context"
	"fmt"
	"maps"
	"slices"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"

	"sbx/pkg/driver/gvisor/internal/saved"
	"sbx/pkg/driver/internal/store"
)

// The kernel asks for these at run time, and would silently go on without them.
var (
	_ vfs.FilesystemImplSaveRestoreExtension = (*filesystem)(nil)
	_ vfs.WriteCounter                       = (*dentry)(nil)
)

// RegisterTypes must be called once before memory is saved or restored.
func RegisterTypes() {
	for _, t := range []state.Type{&fsType{}, &OverlayType{}, &filesystem{}, &dentry{}, &inode{}, &file{}, &directory{}} {
		state.Register(t)
	}
}

type storesKey struct{}

// WithStores gives a restore the store for each source that [Mount] was given.
func WithStores(ctx context.Context, stores map[string]*store.Store) context.Context {
	return context.WithValue(ctx, storesKey{}, stores)
}

func (fs *filesystem) PrepareSave(ctx context.Context, _ vfs.PrepareSaveOptions) error {
	return fs.DrainDentryCache(ctx)
}

func (fs *filesystem) BeforeResume(context.Context) {
	fs.layersMu.Lock()
	defer fs.layersMu.Unlock()
	// The guest has nothing mapped now, and some layers may be gone.
	for _, l := range fs.layers {
		l.release()
	}
	fs.layers = nil
}

// Unmap drops all that a frozen guest has mapped of its disks, as a save does, so that they can be sealed.
func Unmap(ctx context.Context, all *vfs.VirtualFilesystem) {
	for _, mounted := range all.GetFilesystems() {
		if fs, ours := mounted.Impl().(*filesystem); ours {
			fs.mu.Lock()
			inodes := slices.Collect(maps.Values(fs.inodes))
			fs.mu.Unlock()
			for _, i := range inodes {
				_ = i.InvalidateUnsavable(ctx) // It cannot fail.
			}
			fs.BeforeResume(ctx)
		}
		mounted.DecRef(ctx)
	}
}

func (fs *filesystem) CompleteRestore(ctx context.Context, _ vfs.CompleteRestoreOptions) error {
	stores, _ := ctx.Value(storesKey{}).(map[string]*store.Store)
	if fs.store = stores[fs.source]; fs.store == nil {
		return fmt.Errorf("the disk %q is missing", fs.source)
	}
	return nil
}

func (fs *filesystem) fields() saved.Fields {
	return saved.Fields{&fs.vfsfs, &fs.source, &fs.clock, &fs.devMinor, &fs.root, &fs.inodes}
}

func (d *dentry) fields() saved.Fields {
	return saved.Fields{&d.vfsd, &d.inode, &d.parent, &d.name, &d.children, &d.refs, &d.deleted, &d.forgotten}
}

func (i *inode) fields() saved.Fields {
	return saved.Fields{
		&i.fs, &i.ino, &i.fileType, &i.locks, &i.watches, &i.executing, &i.writers,
		&i.dentries, &i.pipe, &i.endpoint, &i.linkable, &i.mappings,
		&i.mappedBytes, &i.coveredBytes, &i.writableBytes, &i.shared, &i.stale, &i.dirty,
	}
}

func (f *file) fields() saved.Fields { return saved.Fields{&f.vfsfd, &f.LockFD, &f.off} }
func (f *directory) fields() saved.Fields {
	return saved.Fields{&f.vfsfd, &f.LockFD, &f.off, &f.entries}
}

func (*fsType) StateTypeName() string                     { return "diskfs.fsType" }
func (*fsType) StateFields() []string                     { return nil }
func (*fsType) StateSave(state.Sink)                      {}
func (*fsType) StateLoad(gocontext.Context, state.Source) {}

func (*OverlayType) StateTypeName() string                     { return "diskfs.OverlayType" }
func (*OverlayType) StateFields() []string                     { return nil }
func (*OverlayType) StateSave(state.Sink)                      {}
func (*OverlayType) StateLoad(gocontext.Context, state.Source) {}

func (*filesystem) StateTypeName() string                               { return "diskfs.filesystem" }
func (*filesystem) StateFields() []string                               { return new(filesystem).fields().Names() }
func (fs *filesystem) StateSave(to state.Sink)                          { fs.fields().Save(to) }
func (fs *filesystem) StateLoad(_ gocontext.Context, from state.Source) { fs.fields().Load(from) }

func (*dentry) StateTypeName() string                              { return "diskfs.dentry" }
func (*dentry) StateFields() []string                              { return new(dentry).fields().Names() }
func (d *dentry) StateSave(to state.Sink)                          { d.fields().Save(to) }
func (d *dentry) StateLoad(_ gocontext.Context, from state.Source) { d.fields().Load(from) }

func (*inode) StateTypeName() string                              { return "diskfs.inode" }
func (*inode) StateFields() []string                              { return new(inode).fields().Names() }
func (i *inode) StateSave(to state.Sink)                          { i.fields().Save(to) }
func (i *inode) StateLoad(_ gocontext.Context, from state.Source) { i.fields().Load(from) }

func (*file) StateTypeName() string                              { return "diskfs.file" }
func (*file) StateFields() []string                              { return new(file).fields().Names() }
func (f *file) StateSave(to state.Sink)                          { f.fields().Save(to) }
func (f *file) StateLoad(_ gocontext.Context, from state.Source) { f.fields().Load(from) }

func (*directory) StateTypeName() string                              { return "diskfs.directory" }
func (*directory) StateFields() []string                              { return new(directory).fields().Names() }
func (f *directory) StateSave(to state.Sink)                          { f.fields().Save(to) }
func (f *directory) StateLoad(_ gocontext.Context, from state.Source) { f.fields().Load(from) }
