package diskfs

import (
	"archive/tar"
	"bytes"
	gocontext "context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	kernelerrors "gvisor.dev/gvisor/pkg/errors"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/refs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/ktime"
	"gvisor.dev/gvisor/pkg/sentry/limits"
	"gvisor.dev/gvisor/pkg/sentry/uniqueid"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/usermem"

	"sbx/pkg/driver/gvisor/internal/saved"
	"sbx/pkg/driver/internal/store"
)

func TestMain(m *testing.M) {
	log.SetLevel(log.Warning)
	RegisterTypes()
	state.Register(&memory{})
	state.Register(&mapping{})
	os.Exit(m.Run())
}

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func must(t failer, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("%v", err)
	}
}

func second[T any](_ T, err error) error { return err }

// errno makes the errors of the host and of gVisor's kernel comparable.
func errno(err error) error {
	if e, ok := errors.AsType[*kernelerrors.Error](err); ok {
		return linuxerr.ToUnix(e)
	}
	if e, ok := errors.AsType[unix.Errno](err); ok {
		return e
	}
	return err
}

// scratch is in memory if it can be, which spares the many flushes a real disk.
func scratch(t failer) string {
	dir, err := os.MkdirTemp("/dev/shm", "sbx-test")
	if err != nil {
		dir, err = os.MkdirTemp("", "sbx-test")
	}
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// memory is what a capture saves of a [guest].
type memory struct {
	vfs      *vfs.VirtualFilesystem
	ns       *vfs.MountNamespace
	clock    ktime.Clock
	fds      []*vfs.FileDescription
	mappings []*mapping
}

func (m *memory) fields() saved.Fields {
	return saved.Fields{&m.vfs, &m.ns, &m.clock, &m.fds, &m.mappings}
}

func (*memory) StateTypeName() string                              { return "diskfs.memory" }
func (*memory) StateFields() []string                              { return new(memory).fields().Names() }
func (m *memory) StateSave(to state.Sink)                          { m.fields().Save(to) }
func (m *memory) StateLoad(_ gocontext.Context, from state.Source) { m.fields().Load(from) }

// GetNamespaceInode stands in for the kernel. The namespace lasts as long as the test.
func (m *memory) GetNamespaceInode(context.Context, vfs.Namespace) refs.TryRefCounter { return m }
func (*memory) IncRef()                                                               {}
func (*memory) TryIncRef() bool                                                       { return true }
func (*memory) DecRef(context.Context)                                                {}

// A guest is gVisor's VFS with a disk as its root, and the context of one process.
type guest struct {
	context.Context
	*memory
	t      failer
	creds  *auth.Credentials
	limits *limits.LimitSet
	root   vfs.VirtualDentry
	dir    string
	files  store.Files
	store  *store.Store
}

const diskBytes = 64 << 20

func newGuest(t failer) *guest {
	g := &guest{
		Context: context.Background(), t: t, dir: filepath.Join(scratch(t), "disk"),
		creds: auth.NewRootCredentials(auth.NewRootUserNamespace()), limits: limits.NewLimitSet(),
	}
	var empty bytes.Buffer
	must(t, tar.NewWriter(&empty).Close(), store.Build(g, g.dir, &empty))
	g.boot()
	t.Cleanup(g.kill)
	return g
}

func (g *guest) Value(key any) any {
	switch key {
	case auth.CtxCredentials:
		return g.creds
	case limits.CtxLimits:
		return g.limits
	case ktime.CtxRealtimeClock:
		return g.clock
	case vfs.CtxMountNamespace:
		g.ns.IncRef()
		return g.ns
	case uniqueid.CtxGlobalUniqueID:
		return uint64(1)
	case uniqueid.CtxInotifyCookie:
		return uint32(1)
	case vfs.CtxRoot:
		g.root.IncRef()
		return g.root
	}
	return nil
}

func (g *guest) openStore() {
	boot, err := store.BootID()
	must(g.t, err)
	g.files, err = store.OpenFiles(g.dir)
	must(g.t, err)
	g.store, err = store.Open(g.files, store.Options{Boot: boot, Limit: diskBytes})
	must(g.t, err)
}

func (g *guest) kill() {
	g.store.Close()
	g.files.Close()
}

func (g *guest) boot() {
	g.openStore()
	g.memory = &memory{vfs: &vfs.VirtualFilesystem{}, clock: &ktime.SyntheticClock{}}
	must(g.t, g.store.ReleaseOrphans(), g.vfs.Init(g))
	mount, err := Mount(g, g.vfs, "disk", g.store, false)
	must(g.t, err)
	g.ns = g.vfs.NewMountNamespaceFrom(g, g.creds, mount.Filesystem(), mount.Root(), &vfs.MountOptions{}, g.memory, false)
	g.root = g.ns.Root(g)
}

// snapshot does what the sandbox does for one, and returns the saved memory.
func (g *guest) snapshot() io.Reader {
	for _, m := range g.mappings {
		must(g.t, m.inode.InvalidateUnsavable(g))
	}
	var image bytes.Buffer
	must(g.t, g.vfs.PrepareSave(g, vfs.PrepareSaveOptions{}), second(state.Save(g, &image, g.memory)))
	g.vfs.BeforeResume(g)
	top, err := store.AddLayer(g.dir)
	must(g.t, err)
	g.files.Layers = append(g.files.Layers, top)
	capture, err := g.store.Seal(top)
	must(g.t, err)
	must(g.t, second(g.store.Finish(capture)))
	return &image
}

// restore goes on from a snapshot with nothing but its memory and the disk's files.
func (g *guest) restore() {
	image := g.snapshot()
	g.kill()
	g.openStore()
	g.memory = &memory{}
	must(g.t, second(state.Load(g, image, g.memory)))
	must(g.t, g.vfs.CompleteRestore(WithStores(g, map[string]*store.Store{"disk": g.store}), &vfs.CompleteRestoreOptions{}))
	g.root = g.ns.Root(g)
}

// as gives another process of the same guest.
func (g *guest) as(creds *auth.Credentials) *guest {
	other := *g
	other.creds = creds
	return &other
}

func (g *guest) user(id uint32) *guest {
	return g.as(auth.NewUserCredentials(auth.KUID(id), auth.KGID(id), nil, nil, g.creds.UserNamespace))
}

func (g *guest) at(path string) *vfs.PathOperation {
	return &vfs.PathOperation{Root: g.root, Start: g.root, Path: fspath.Parse(path)}
}

func (g *guest) through(path string) *vfs.PathOperation {
	at := g.at(path)
	at.FollowFinalSymlink = true
	return at
}

func (g *guest) open(path string, flags uint32) (*vfs.FileDescription, error) {
	return g.vfs.OpenAt(g, g.creds, g.through(path), &vfs.OpenOptions{Flags: flags, Mode: 0o600})
}

func (g *guest) create(path string, size int) *vfs.FileDescription {
	g.t.Helper()
	fd, err := g.open(path, linux.O_CREAT|linux.O_RDWR)
	must(g.t, err)
	must(g.t, g.truncate(fd, size))
	return fd
}

func (g *guest) mkdir(path string, mode linux.FileMode) error {
	return g.vfs.MkdirAt(g, g.creds, g.at(path), &vfs.MkdirOptions{Mode: mode})
}

func (g *guest) truncate(fd *vfs.FileDescription, size int) error {
	return fd.SetStat(g, vfs.SetStatOptions{Stat: linux.Statx{Mask: linux.STATX_SIZE, Size: uint64(size)}})
}

func (g *guest) setStat(path string, stat linux.Statx) error {
	return g.vfs.SetStatAt(g, g.creds, g.through(path), &vfs.SetStatOptions{Stat: stat})
}

func (g *guest) chmod(path string, mode uint16) error {
	return g.setStat(path, linux.Statx{Mask: linux.STATX_MODE, Mode: mode})
}

func (g *guest) stat(path string) linux.Statx {
	g.t.Helper()
	stat, err := g.vfs.StatAt(g, g.creds, g.at(path), &vfs.StatOptions{Mask: linux.STATX_BASIC_STATS})
	must(g.t, err)
	return stat
}

func (g *guest) write(fd *vfs.FileDescription, b []byte, off int) error {
	return second(fd.PWrite(g, usermem.BytesIOSequence(b), int64(off), vfs.WriteOptions{}))
}

func (g *guest) contents(fd *vfs.FileDescription) []byte {
	g.t.Helper()
	stat, err := fd.Stat(g, vfs.StatOptions{Mask: linux.STATX_SIZE})
	must(g.t, err)
	b := bytes.Repeat([]byte{0xee}, int(stat.Size)+1)
	n, err := fd.PRead(g, usermem.BytesIOSequence(b), 0, vfs.ReadOptions{})
	if !errors.Is(err, io.EOF) {
		must(g.t, err)
	}
	return b[:n]
}

func (g *guest) list(path string) (names []string) {
	g.t.Helper()
	fd, err := g.open(path, linux.O_DIRECTORY)
	must(g.t, err)
	defer fd.DecRef(g)
	must(g.t, fd.IterDirents(g, vfs.IterDirentsCallbackFunc(func(e vfs.Dirent) error {
		if e.Name != "." && e.Name != ".." {
			names = append(names, e.Name)
		}
		return nil
	})))
	return names
}

func (g *guest) used() int64 {
	total, free := g.store.Usage()
	return total - free
}
