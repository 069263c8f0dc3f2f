package netns

import (
	"bytes"
	"fmt"
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/marshal"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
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

// tableName reads the name with which every request of iptables begins.
func tableName(request []byte) string {
	name, _, _ := bytes.Cut(request[:linux.XT_TABLE_MAXNAMELEN], []byte{0})
	return string(name)
}

func (t *table) is(ipv6 bool, request []byte) bool {
	return t.ipv6 == ipv6 && tableName(t.request) == tableName(request)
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
		spareLocalPackets(ns.stack.Stack, set)
		ns.tables = append(slices.DeleteFunc(ns.tables, func(old *table) bool { return old.is(ipv6, set.request) }), set)
		return 0, nil, nil
	}
}

// ShowTables wraps getsockopt, so that a table is read back as it was set.
// iptables changes a rule by reading all and setting all, and gVisor's own
// answer loses such things as the ! of "! -i eth0".
func ShowTables(getsockopt kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		// IPv6 has the same numbers and headers.
		level, name, at := int(args[1].Int()), int(args[2].Int()), args[3].Pointer()
		if level != linux.SOL_IP && level != linux.SOL_IPV6 || name != linux.IPT_SO_GET_INFO && name != linux.IPT_SO_GET_ENTRIES {
			return getsockopt(t, number, args)
		}
		var length int32
		request := make([]byte, linux.XT_TABLE_MAXNAMELEN)
		_, badLength := primitive.CopyInt32In(t, args[4].Pointer(), &length)
		_, badRequest := t.CopyInBytes(at, request)
		kept := namespaceOf(t.NetworkContext()).findTable(level == linux.SOL_IPV6, request)
		switch {
		case badLength != nil || badRequest != nil:
			return 0, nil, linuxerr.EFAULT
		case kept == nil:
			return getsockopt(t, number, args)
		case !t.NetworkNamespace().HasCapability(t, linux.CAP_NET_ADMIN):
			return 0, nil, linuxerr.EPERM
		}
		answer := kept.answer(name)
		if len(answer) != int(length) {
			return 0, nil, linuxerr.EINVAL
		}
		_, err := t.CopyOutBytes(at, answer)
		return 0, nil, err
	}
}

func (ns *namespace) findTable(ipv6 bool, request []byte) *table {
	ns.tablesMu.Lock()
	defer ns.tablesMu.Unlock()
	if i := slices.IndexFunc(ns.tables, func(t *table) bool { return t.is(ipv6, request) }); i >= 0 {
		return ns.tables[i]
	}
	return nil
}

func (t *table) answer(option int) []byte {
	var set linux.IPTReplace
	entries := set.UnmarshalBytes(t.request)
	if option == linux.IPT_SO_GET_INFO {
		return marshal.Marshal(&linux.IPTGetinfo{
			Name: set.Name, ValidHooks: set.ValidHooks, HookEntry: set.HookEntry, Underflow: set.Underflow,
			NumEntries: set.NumEntries, Size: uint32(len(entries)),
		})
	}
	return append(marshal.Marshal(&linux.IPTGetEntries{Name: set.Name, Size: uint32(len(entries))}), entries...)
}

func (ns *namespace) buildFirewall() error {
	s := ns.stack.Stack
	s.SetIPTables(netfilter.DefaultLinuxTables(ns, s.InsecureRNG()))
	for _, t := range ns.tables {
		if err := netfilter.SetEntries(t.users, s, slices.Clone(t.request), t.ipv6); err != nil {
			return fmt.Errorf("set the guest's iptables rules: %s", err)
		}
		spareLocalPackets(s, t)
	}
	if ns.tracked != nil {
		restoreConnections(s.IPTables(), ns.tracked)
	}
	return nil
}
