package netns

import (
	"bytes"
	"fmt"
	"strings"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/proc"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/usermem"
)

// Proc is /proc with a sys/net that heeds namespaces. In gVisor's, whoever writes there changes the first one.
type Proc struct{ vfs.FilesystemType }

func (p *Proc) GetFilesystem(ctx context.Context, v *vfs.VirtualFilesystem, creds *auth.Credentials, source string, opts vfs.GetFilesystemOptions) (*vfs.Filesystem, *vfs.Dentry, error) {
	fs, root, err := p.FilesystemType.GetFilesystem(ctx, v, creds, source, opts)
	if err != nil {
		return nil, nil, err
	}
	for path, forwards := range map[string]tcpip.NetworkProtocolNumber{
		"ipv4/ip_forward": ipv4.ProtocolNumber, "ipv6/conf/all/forwarding": ipv6.ProtocolNumber,
		"ipv4/ip_local_port_range": 0, "ipv4/tcp_recovery": 0, "ipv4/tcp_rmem": 0, "ipv4/tcp_sack": 0, "ipv4/tcp_wmem": 0,
		"ipv4/conf/all/route_localnet": 0, "ipv4/conf/default/route_localnet": 0, "ipv6/conf/all/keep_addr_on_down": 0,
	} {
		if err := scope(ctx, root.Impl().(*kernfs.Dentry).Inode(), "sys/net/"+path, forwards); err != nil {
			root.DecRef(ctx)
			fs.DecRef(ctx)
			return nil, nil, fmt.Errorf("find /proc/sys/net/%s: %w", path, err)
		}
	}
	return fs, root, nil
}

func scope(ctx context.Context, inode kernfs.Inode, path string, forwards tcpip.NetworkProtocolNumber) (err error) {
	for name := range strings.SplitSeq(path, "/") {
		if inode, err = inode.Lookup(ctx, name); err != nil {
			return err
		}
		defer inode.DecRef(ctx)
	}
	file, ok := inode.(interface {
		vfs.WritableDynamicBytesSource
		SetDataSourceProvider(kernfs.DataSourceProvider)
	})
	if !ok {
		return linuxerr.EINVAL
	}
	file.SetDataSourceProvider(&sysctl{original: file, forwards: forwards})
	return nil
}

// A sysctl is a file of /proc/sys/net. Forwarding is each namespace's own.
// The rest can be changed only from the first, and show its values.
type sysctl struct {
	original vfs.WritableDynamicBytesSource
	// forwards is the protocol whose forwarding this is the switch for, if any.
	forwards tcpip.NetworkProtocolNumber
	// ns is that of whoever opened the file.
	ns *namespace
}

func (s *sysctl) DataSource(ctx context.Context) (vfs.DynamicBytesSource, error) {
	stack := inet.StackFromContext(ctx)
	if stack == nil {
		return nil, linuxerr.ENOENT
	}
	return &sysctl{s.original, s.forwards, namespaceOf(stack)}, nil
}

func (s *sysctl) Generate(ctx context.Context, out *bytes.Buffer) error {
	if s.forwards == 0 {
		return s.original.Generate(ctx, out)
	}
	value := "0\n"
	if on, _ := s.ns.stack.Stack.NICForwarding(loopbackID, s.forwards); on {
		value = "1\n"
	}
	out.WriteString(value)
	return nil
}

func (s *sysctl) Write(ctx context.Context, fd *vfs.FileDescription, src usermem.IOSequence, offset int64) (int64, error) {
	switch {
	case s.forwards == 0 && s.ns == s.ns.network.all()[0]:
		return s.original.Write(ctx, fd, src, offset)
	case s.forwards == 0:
		return 0, linuxerr.EROFS
	case offset != 0:
		return 0, linuxerr.EINVAL
	}
	value := make([]int32, 1)
	n, err := proc.ParseInt32Vec(ctx, src, value)
	if err != nil || n == 0 {
		return 0, err
	}
	return n, s.ns.stack.SetForwarding(s.forwards, value[0] != 0)
}
