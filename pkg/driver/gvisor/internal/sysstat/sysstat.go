// Package sysstat supplies the figures about the whole system that gVisor's
// /proc leaves out or gives as zero, and that top, vmstat and psutil read.
package sysstat

import (
	"bytes"
	gocontext "context"
	"fmt"
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/proc"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/usage"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"

	"sbx/pkg/driver/gvisor/internal/saved"
)

// RegisterTypes must be called once before memory is saved or restored.
func RegisterTypes() {
	state.Register(&ProcType{})
	state.Register(&file{})
}

// ProcType is gVisor's proc, with the files of this package in every mount.
type ProcType struct{}

func (*ProcType) Name() string            { return proc.Name }
func (*ProcType) Release(context.Context) {}

func (*ProcType) GetFilesystem(ctx context.Context, vfsObj *vfs.VirtualFilesystem, creds *auth.Credentials, source string, opts vfs.GetFilesystemOptions) (*vfs.Filesystem, *vfs.Dentry, error) {
	fs, root, err := proc.FilesystemType{}.GetFilesystem(ctx, vfsObj, creds, source, opts)
	if err != nil {
		return nil, nil, err
	}
	dir := root.Impl().(*kernfs.Dentry).Inode().(interface {
		DevMinor() uint32
		RemoveStatic(context.Context, string) error
		Populate(map[string]kernfs.Inode) uint32
	})
	owner := auth.NewRootCredentials(kernel.PIDNamespaceFromContext(ctx).UserNamespace())
	for _, name := range []string{"diskstats", "loadavg", "partitions", "swaps", "uptime", "vmstat"} {
		f := &file{name: name}
		f.Init(ctx, owner, linux.UNNAMED_MAJOR, dir.DevMinor(), fs.Impl().(interface{ NextIno() uint64 }).NextIno(), f, 0o444)
		_ = dir.RemoveStatic(ctx, name) // gVisor has only some of them.
		dir.Populate(map[string]kernfs.Inode{name: f})
	}
	return fs, root, nil
}

type file struct {
	kernfs.DynamicBytesFile
	name string
}

// Generate gives no rows where a guest has none of the thing: it has no block devices and no swap.
func (f *file) Generate(ctx context.Context, text *bytes.Buffer) error {
	k := kernel.KernelFromContext(ctx)
	switch f.name {
	case "loadavg":
		averages := loadAverages()
		fmt.Fprintf(text, "%.2f %.2f %.2f %d/%d %d\n", averages[0], averages[1], averages[2],
			k.RunningTasks(), k.RootPIDNamespace().NumTasks(), kernel.PIDNamespaceFromContext(ctx).LastTID())
	case "partitions":
		text.WriteString("major minor  #blocks  name\n\n")
	case "swaps":
		text.WriteString("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n")
	case "uptime":
		up, used := k.RealtimeClock().Now().Sub(k.Timekeeper().BootTime()), k.CPUStats()
		idle := max(up*time.Duration(k.ApplicationCores())-used.UserTime-used.SysTime, 0)
		fmt.Fprintf(text, "%.2f %.2f\n", up.Seconds(), idle.Seconds())
	case "vmstat":
		used, err := k.MemoryFile().TotalUsage()
		if err != nil {
			return err
		}
		free := max(usage.MaximumTotalMemoryBytes, used) - used
		fmt.Fprintf(text, "nr_free_pages %d\npgpgin 0\npgpgout 0\npswpin 0\npswpout 0\n", free/uint64(hostarch.PageSize))
	}
	return nil
}

func (*ProcType) StateTypeName() string                     { return "sysstat.ProcType" }
func (*ProcType) StateFields() []string                     { return nil }
func (*ProcType) StateSave(state.Sink)                      {}
func (*ProcType) StateLoad(gocontext.Context, state.Source) {}

func (f *file) fields() saved.Fields { return saved.Fields{&f.DynamicBytesFile, &f.name} }

func (*file) StateTypeName() string                              { return "sysstat.file" }
func (*file) StateFields() []string                              { return new(file).fields().Names() }
func (f *file) StateSave(to state.Sink)                          { f.fields().Save(to) }
func (f *file) StateLoad(_ gocontext.Context, from state.Source) { f.fields().Load(from) }
