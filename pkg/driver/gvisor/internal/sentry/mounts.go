package sentry

import (
	"errors"
	"fmt"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/devices/memdev"
	"gvisor.dev/gvisor/pkg/sentry/devices/ttydev"
	"gvisor.dev/gvisor/pkg/sentry/devices/tundev"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/cgroupfs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/dev"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/devtmpfs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/fuse"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/mqfs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/proc"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/sys"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"sbx/internal/sys/payload"
	"sbx/pkg/driver/gvisor/internal/diskfs"
	"sbx/pkg/driver/gvisor/internal/netns"
	"sbx/pkg/driver/gvisor/internal/pty"
	"sbx/pkg/driver/gvisor/internal/sysstat"
)

func registerDrivers(v *vfs.VirtualFilesystem) error {
	v.MustRegisterFilesystemType(dev.Name, &dev.FilesystemType{}, &vfs.RegisterFilesystemTypeOptions{})
	for _, t := range []vfs.FilesystemType{
		&cgroupfs.FilesystemType{}, &pty.FilesystemType{}, &devtmpfs.FilesystemType{}, &fuse.FilesystemType{},
		&mqfs.FilesystemType{}, &diskfs.OverlayType{}, &sys.FilesystemType{}, &tmpfs.FilesystemType{},
		&netns.Proc{FilesystemType: &sysstat.ProcType{}},
	} {
		v.MustRegisterFilesystemType(t.Name(), t, &vfs.RegisterFilesystemTypeOptions{AllowUserMount: true, AllowUserList: true})
	}
	return errors.Join(memdev.Register(v), ttydev.Register(v), tundev.Register(v), fuse.Register(v))
}

// mounter attaches mounts in the guest's first namespace.
type mounter struct {
	ctx   context.Context
	vfs   *vfs.VirtualFilesystem
	creds *auth.Credentials
	ns    *vfs.MountNamespace
}

// mountAll gives args its namespace.
func (s *sandbox) mountAll(ctx context.Context, args *kernel.CreateProcessArgs) (err error) {
	m := mounter{ctx: ctx, vfs: s.kernel.VFS(), creds: args.Credentials}
	// The disk goes on top of an empty root, as in Linux, or pivot_root could not move it.
	if m.ns, err = m.vfs.NewMountNamespace(ctx, m.creds, "rootfs", tmpfs.Name, &vfs.MountOptions{ReadOnly: true, Locked: true}, s.kernel); err != nil {
		return err
	}
	args.MountNamespace = m.ns
	root, err := diskfs.Mount(ctx, m.vfs, diskSource, s.disks[0].Store, false)
	if err := m.attach("/", root, err); err != nil {
		return err
	}
	agent, err := diskfs.Mount(ctx, m.vfs, payloadSource, s.payload.Store, true)
	if err := errors.Join(m.attach(payload.Dir, agent, err), m.mount("/dev", dev.Name, ""), m.mount("/proc", proc.Name, "")); err != nil {
		return err
	}
	// A guest that has mangled one of the rest must still boot, so that it can be repaired.
	if err := errors.Join(
		m.mount("/dev/pts", pty.Name, "gid=5,mode=620,ptmxmode=666"),
		m.mount("/dev/shm", tmpfs.Name, "mode=1777"),
		m.mount("/sys", sys.Name, ""),
		m.mountCgroups(),
		m.mount("/run", tmpfs.Name, "mode=755"),
		m.mount("/run/lock", tmpfs.Name, "mode=1777,size=5m"),
	); err != nil {
		log.Warningf("%v", err)
	}
	for i, d := range s.disks[1:] {
		volume, err := diskfs.Mount(ctx, m.vfs, d.source, d.Store, false)
		if err := m.attach(payload.VolumeDir(i), volume, err); err != nil {
			log.Warningf("%v", err)
		}
	}
	return nil
}

// mountCgroups is for container engines. It is version 1, as runc cannot load
// its device filter into gVisor's version 2. The controllers for memory and CPU
// would accept limits and hold none, so they are left out, and engines say so.
func (m mounter) mountCgroups() error {
	const dir = "/sys/fs/cgroup"
	err := m.mount(dir, tmpfs.Name, "mode=755")
	for _, controller := range []string{"devices", "pids"} {
		if err == nil {
			err = m.mount(dir+"/"+controller, cgroupfs.Name, controller)
		}
	}
	return err
}

func (m mounter) mount(path, fsType, options string) error {
	mount, err := m.vfs.MountDisconnected(m.ctx, m.creds, fsType, fsType, &vfs.MountOptions{
		GetFilesystemOptions: vfs.GetFilesystemOptions{Data: options, InternalMount: true},
	})
	return m.attach(path, mount, err)
}

// attach takes over the result of making a mount.
func (m mounter) attach(path string, mount *vfs.Mount, err error) error {
	if err == nil {
		defer mount.DecRef(m.ctx)
		root := m.ns.Root(m.ctx)
		defer root.DecRef(m.ctx)
		at := &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse(path)}
		if err = m.makeDirectory(at); err == nil {
			at.FollowFinalSymlink = true
			err = m.vfs.ConnectMountAt(m.ctx, m.creds, mount, at)
		}
	}
	if err != nil {
		return fmt.Errorf("mount %s: %w", path, err)
	}
	return nil
}

func (m mounter) makeDirectory(at *vfs.PathOperation) error {
	// In /sys, mkdir is refused before the name is looked up.
	if _, err := m.vfs.StatAt(m.ctx, m.creds, at, &vfs.StatOptions{}); err == nil {
		return nil
	}
	err := m.vfs.MkdirAt(m.ctx, m.creds, at, &vfs.MkdirOptions{Mode: linux.FileMode(0o755)})
	if linuxerr.Equals(linuxerr.EEXIST, err) {
		return nil
	}
	return err
}
