package sentry

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/cpuid"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/gomaxprocs"
	"gvisor.dev/gvisor/pkg/memutil"
	"gvisor.dev/gvisor/pkg/rand"
	"gvisor.dev/gvisor/pkg/sentry/checkpoint"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/cgroup2fs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/host"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/limits"
	"gvisor.dev/gvisor/pkg/sentry/loader"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/sighandling"

	// These register the kernel's system calls and socket families.
	_ "gvisor.dev/gvisor/pkg/sentry/socket/netlink"
	_ "gvisor.dev/gvisor/pkg/sentry/socket/netlink/route"
	_ "gvisor.dev/gvisor/pkg/sentry/socket/netlink/uevent"
	_ "gvisor.dev/gvisor/pkg/sentry/socket/unix"
	_ "gvisor.dev/gvisor/pkg/sentry/syscalls/linux"

	"sbx/pkg/driver/gvisor/internal/control"
	"sbx/pkg/driver/gvisor/internal/netns"
	"sbx/pkg/driver/gvisor/internal/watchpoint"
	"sbx/pkg/driver/internal/store"
)

// newKernel makes a kernel to boot or to restore into. It is all that needs the host's /proc.
func newKernel(c control.Config, watchpoints *watchpoint.Table) (*kernel.Kernel, error) {
	cpuid.Initialize()
	if err := rand.Init(); err != nil {
		return nil, err
	}
	if err := usage.Init(); err != nil {
		return nil, err
	}
	if err := sighandling.IgnoreChildStop(); err != nil {
		return nil, err
	}
	amendSyscalls(c.MemoryBytes, watchpoints)
	gomaxprocs.SetBase(c.CPUs)
	usage.MinimumTotalMemoryBytes, usage.MaximumTotalMemoryBytes = uint64(c.MemoryBytes), uint64(c.MemoryBytes)
	tmpfs.SetTotalHostMem(uint64(c.MemoryBytes))
	if err := mendStubFilters(); err != nil {
		return nil, err
	}
	p, err := systrap.New(platform.Options{ApplicationCores: c.CPUs})
	if err != nil {
		return nil, err
	}
	fd, err := memutil.CreateMemFD("sbx-memory", 0)
	if err != nil {
		return nil, err
	}
	memory, err := pgalloc.NewMemoryFile(os.NewFile(uintptr(fd), "sbx-memory"), pgalloc.MemoryFileOpts{})
	if err != nil {
		return nil, err
	}
	k := &kernel.Kernel{Platform: watchpoints.Platform(p), AllowSUID: true}
	k.SetMemoryFile(memory)
	return k, nil
}

// initKernel readies the kernel for a boot.
func (s *sandbox) initKernel() error {
	k := s.kernel
	vdso, err := loader.PrepareVDSO(k.MemoryFile())
	if err != nil {
		return err
	}
	clock, params := kernel.NewTimekeeper(), kernel.NewVDSOParamPage(k.MemoryFile(), vdso.ParamsFileRange())
	clock.SetClocks(s.clocks, params)
	if s.network, err = netns.New(k, clock, s.link); err != nil {
		return err
	}
	users := auth.NewRootUserNamespace()
	if err := k.Init(kernel.InitKernelArgs{
		// Systrap keeps its own state in the GS register, so a guest must not write to that directly.
		FeatureSet:           cpuid.HostFeatureSet().UnsetFSGSBASE().Fixed(),
		ApplicationCores:     uint(s.config.CPUs),
		Timekeeper:           clock,
		Vdso:                 vdso,
		VdsoParams:           params,
		RootUserNamespace:    users,
		RootNetworkNamespace: inet.NewRootNamespace(s.network.Root(), s.network, users),
		RootUTSNamespace:     kernel.NewUTSNamespace("sbx", "", users),
		RootIPCNamespace:     kernel.NewIPCNamespace(users),
		RootPIDNamespace:     kernel.NewRootPIDNamespace(users),
		MaxFDLimit:           kernel.MaxFdLimit,
		Cgroup2FSInit:        cgroup2fs.NewFilesystem,
		SignalUnkillable:     kernel.SignalUnkillableLinux,
	}); err != nil {
		return err
	}
	hostFS, err := host.NewFilesystem(k.VFS())
	if err != nil {
		return err
	}
	defer hostFS.DecRef(k.SupervisorContext())
	k.SetHostMount(k.VFS().NewDisconnectedMount(hostFS, nil, &vfs.MountOptions{Internal: true}))
	return registerDrivers(k.VFS())
}

// createInit mounts the file systems and makes the agent's process.
func (s *sandbox) createInit() error {
	if err := s.eachDisk((*store.Store).ReleaseOrphans); err != nil {
		return err
	}
	rlimits, err := limits.NewLinuxLimitSet()
	if err != nil {
		return err
	}
	rlimits.SetUnchecked(limits.NumberOfFiles, limits.Limit{Cur: 1 << 20, Max: 1 << 20})
	rlimits.SetUnchecked(limits.ProcessCount, limits.Limit{Cur: limits.Infinity, Max: limits.Infinity})
	rlimits.SetUnchecked(limits.MemoryLocked, limits.Limit{Cur: 8 << 20, Max: 8 << 20})
	k := s.kernel
	args := kernel.CreateProcessArgs{
		Filename:             s.config.Argv[0],
		Argv:                 s.config.Argv,
		WorkingDirectory:     "/",
		Credentials:          auth.NewRootCredentials(k.RootUserNamespace()),
		Umask:                0o022,
		Limits:               rlimits,
		MaxSymlinkTraversals: linux.MaxSymlinkTraversals,
		UTSNamespace:         k.RootUTSNamespace(),
		IPCNamespace:         k.RootIPCNamespace(),
		PIDNamespace:         k.RootPIDNamespace(),
	}
	ctx := args.NewContext(k)
	if err := s.mountAll(ctx, &args); err != nil {
		return err
	}
	if args.FDTable, err = s.standardFiles(ctx, &args); err != nil {
		return err
	}
	defer args.FDTable.DecRef(ctx)
	if _, _, err := k.CreateProcess(args); err != nil {
		return fmt.Errorf("start the agent: %w", err)
	}
	return nil
}

func consoleID() checkpoint.ResourceID { return checkpoint.ResourceID{Path: "console"} }

func (s *sandbox) standardFiles(ctx context.Context, args *kernel.CreateProcessArgs) (*kernel.FDTable, error) {
	k := s.kernel
	root := args.MountNamespace.Root(ctx)
	defer root.DecRef(ctx)
	null, err := k.VFS().OpenAt(ctx, args.Credentials, &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse("/dev/null")}, &vfs.OpenOptions{})
	if err != nil {
		return nil, fmt.Errorf("open /dev/null: %w", err)
	}
	defer null.DecRef(ctx)
	console, err := host.NewFD(ctx, k.HostMount(), unix.Stdout, &host.NewFDOptions{
		Savable: true, Restorable: true, RestoreKey: consoleID(), VirtualOwner: true,
	})
	if err != nil {
		return nil, fmt.Errorf("open the console: %w", err)
	}
	defer console.DecRef(ctx)
	table := k.NewFDTable()
	_, err = table.NewFDs(ctx, 0, []*vfs.FileDescription{null, console, console}, kernel.FDFlags{})
	return table, err
}
