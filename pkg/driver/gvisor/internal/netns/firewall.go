package netns

import (
	"bytes"
	"fmt"
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	"gvisor.dev/gvisor/pkg/sentry/socket/netfilter"
)

// maxTableBytes is some thousands of rules.
const maxTableBytes = 4 << 20

// A table is one of iptables' as a program last set it. Most of gVisor's
// parsed rules cannot be saved, so a restore parses the request again.
type table struct {
	ipv6    bool
	request []byte
	// users gives meaning to the IDs in the rules.
	users *auth.UserNamespace
}

func (t *table) replaces(old *table) bool {
	name := func(t *table) []byte {
		name, _, _ := bytes.Cut(t.request[:linux.XT_TABLE_MAXNAMELEN], []byte{0})
		return name
	}
	return t.ipv6 == old.ipv6 && bytes.Equal(name(t), name(old))
}

// KeepTables wraps setsockopt, so that the firewall that it sets outlives a restore.
func KeepTables(setsockopt kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		level, name, length := int(args[1].Int()), int(args[2].Int()), args[4].Int()
		ipv6 := level == linux.SOL_IPV6 && name == linux.IP6T_SO_SET_REPLACE
		if !ipv6 && (level != linux.SOL_IP || name != linux.IPT_SO_SET_REPLACE) || length < linux.SizeOfIPTReplace || length > maxTableBytes {
			return setsockopt(t, number, args)
		}
		file := t.GetFile(args[0].Int())
		if file == nil {
			return 0, nil, linuxerr.EBADF
		}
		defer file.DecRef(t)
		s, ok := file.Impl().(socket.Socket)
		if !ok {
			return 0, nil, linuxerr.ENOTSOCK
		}
		if family, _, _ := s.Type(); family != linux.AF_INET && family != linux.AF_INET6 {
			return 0, nil, linuxerr.ENOPROTOOPT
		}
		set := &table{ipv6: ipv6, request: make([]byte, length), users: t.UserNamespace()}
		if _, err := t.CopyInBytes(args[3].Pointer(), set.request); err != nil {
			return 0, nil, err
		}
		ns := namespaceOf(t.NetworkContext())
		ns.tablesMu.Lock()
		defer ns.tablesMu.Unlock()
		if err := s.SetSockOpt(t, level, name, slices.Clone(set.request)); err != nil {
			return 0, nil, err.ToError()
		}
		ns.tables = append(slices.DeleteFunc(ns.tables, set.replaces), set)
		return 0, nil, nil
	}
}

// recordConnections keeps what the firewall tracks, without which it would not translate an open connection's packets.
func (ns *namespace) recordConnections() {
	if tables := ns.stack.Stack.IPTables(); tables.Modified() {
		ns.tracked = connectionsOf(tables)
	}
}

func (ns *namespace) buildFirewall() error {
	s := ns.stack.Stack
	s.SetIPTables(netfilter.DefaultLinuxTables(ns, s.InsecureRNG()))
	for _, t := range ns.tables {
		if err := netfilter.SetEntries(t.users, s, slices.Clone(t.request), t.ipv6); err != nil {
			return fmt.Errorf("set the guest's iptables rules: %s", err)
		}
	}
	if ns.tracked != nil {
		adoptConnections(connectionsOf(s.IPTables()), ns.tracked)
	}
	return nil
}
