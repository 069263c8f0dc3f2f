package diskfs

import (
	"slices"
	"strings"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/overlay"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// OverlayType is gVisor's overlay file system, with the disk allowed as its
// upper layer. gVisor knows by name which file systems can hold whiteouts, and
// takes any other only in a mount that the kernel makes itself.
type OverlayType struct{ overlay.FilesystemType }

// redundantOptions ask for what gVisor's overlay does anyway, which would refuse them as unknown.
var redundantOptions = []string{"index=off", "metacopy=off", "nfs_export=off", "redirect_dir=off", "redirect_dir=nofollow", "xino=off"}

func (t *OverlayType) GetFilesystem(ctx context.Context, vfsObj *vfs.VirtualFilesystem, creds *auth.Credentials, source string, opts vfs.GetFilesystemOptions) (*vfs.Filesystem, *vfs.Dentry, error) {
	opts.Data = strings.Join(slices.DeleteFunc(strings.Split(opts.Data, ","), func(option string) bool {
		return slices.Contains(redundantOptions, option)
	}), ",")
	if upper := vfs.GenericParseMountOptions(opts.Data)["upperdir"]; upper != "" && onDisk(ctx, vfsObj, creds, upper) {
		opts.InternalMount = true
	}
	return t.FilesystemType.GetFilesystem(ctx, vfsObj, creds, source, opts)
}

// onDisk leaves it to the overlay to say what is wrong with a path.
func onDisk(ctx context.Context, vfsObj *vfs.VirtualFilesystem, creds *auth.Credentials, path string) bool {
	at := vfs.PathOperation{Root: vfs.RootFromContext(ctx), Path: fspath.Parse(path), FollowFinalSymlink: true}
	if !at.Root.Ok() {
		return false
	}
	defer at.Root.DecRef(ctx)
	if at.Start = at.Root; !at.Path.Absolute {
		if at.Start = vfs.WorkingDirectoryFromContext(ctx); !at.Start.Ok() {
			return false
		}
		defer at.Start.DecRef(ctx)
	}
	stat, err := vfsObj.StatFSAt(ctx, creds, &at)
	return err == nil && stat.Type == magic
}
