// Package procfs reads from /proc what a guest is doing.
package procfs

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/proto/agentproto"
)

const (
	tick         = 10 * time.Millisecond // USER_HZ, the same on every Linux
	kernelThread = 0x00200000            // PF_KTHREAD
	maxPorts     = 1024
)

type process struct {
	pid, parent, session int
	name, state          string
	kernel, foreground   bool
	own, children        time.Duration // the latter of those it has waited for
}

// Stats takes PID 1 to be the agent.
func Stats() (agentproto.Stats, error) {
	var stats agentproto.Stats
	processes, err := list()
	if err != nil {
		return stats, err
	}
	for _, p := range processes {
		stats.CPU += p.children
		if p.pid != 1 {
			stats.CPU += p.own
		}
	}
	stats.MemoryBytes = memoryInUse(read("meminfo"))
	stats.Ports = withOwners(listeners(read("net/tcp")+read("net/tcp6")), processes)
	return stats, nil
}

// list leaves out the kernel's threads.
func list() (processes []process, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		if p, ok := parseStat(read(entry.Name() + "/stat")); ok && !p.kernel {
			processes = append(processes, p)
		}
	}
	return processes, err
}

// read is empty for a process that has just gone, or a kernel without IPv6.
func read(name string) string {
	data, _ := os.ReadFile("/proc/" + name)
	return string(data)
}

func parseStat(line string) (p process, ok bool) {
	// The name may itself hold spaces and parentheses.
	open, shut := strings.Index(line, " ("), strings.LastIndex(line, ") ")
	if open < 0 || shut < open {
		return p, false
	}
	rest := strings.Fields(line[shut+2:])
	if len(rest) < 15 {
		return p, false
	}
	field := func(number int) int64 { // as proc(5) numbers them
		value, _ := strconv.ParseInt(rest[number-3], 10, 64)
		return value
	}
	pid, err := strconv.Atoi(line[:open])
	return process{
		pid:        pid,
		name:       line[open+2 : shut],
		state:      rest[0],
		parent:     int(field(4)),
		session:    int(field(6)),
		foreground: field(5) == field(8),
		kernel:     field(9)&kernelThread != 0,
		own:        time.Duration(field(14)+field(15)) * tick,
		children:   time.Duration(field(16)+field(17)) * tick,
	}, err == nil
}

func memoryInUse(meminfo string) (bytes int64) {
	for line := range strings.Lines(meminfo) {
		name, value, _ := strings.Cut(line, ":")
		kilobytes, _ := strconv.ParseInt(strings.Trim(value, " kB\n"), 10, 64)
		switch name {
		case "MemTotal":
			bytes += kilobytes << 10
		case "MemAvailable":
			bytes -= kilobytes << 10
		}
	}
	return max(bytes, 0)
}

// listeners are keyed by what a descriptor of theirs links to.
func listeners(table string) map[string]agentproto.Port {
	const listening = "0A"
	ports := map[string]agentproto.Port{}
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 10 || fields[3] != listening || len(ports) == maxPorts {
			continue
		}
		if address, ok := parseAddress(fields[1]); ok && address != netip.AddrPortFrom(link.GuestIP, link.AgentPort) {
			ports["socket:["+fields[9]+"]"] = agentproto.Port{Address: address.Addr(), Port: address.Port()}
		}
	}
	return ports
}

// parseAddress reads HEX:PORT, where HEX is 32-bit words as the CPU reads them.
func parseAddress(text string) (netip.AddrPort, bool) {
	hexAddress, hexPort, _ := strings.Cut(text, ":")
	raw, err := hex.DecodeString(hexAddress)
	if err != nil {
		return netip.AddrPort{}, false
	}
	for word := raw; len(word) >= 4; word = word[4:] {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	address, ok := netip.AddrFromSlice(raw)
	port, err := strconv.ParseUint(hexPort, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port)), ok && err == nil
}

// withOwners names the oldest holder of each socket, taking it out of unowned.
func withOwners(unowned map[string]agentproto.Port, processes []process) (ports []agentproto.Port) {
	slices.SortFunc(processes, func(a, b process) int { return cmp.Compare(a.pid, b.pid) })
	for _, p := range processes {
		if len(unowned) == 0 {
			break
		}
		dir := fmt.Sprint("/proc/", p.pid, "/fd/")
		descriptors, _ := os.ReadDir(dir)
		for _, descriptor := range descriptors {
			target, _ := os.Readlink(dir + descriptor.Name())
			if port, ok := unowned[target]; ok {
				// gVisor lists the sockets of every namespace, and only the agent's can be reached.
				if namespace := networkOf(strconv.Itoa(p.pid)); namespace == "" || namespace == networkOf("self") {
					port.PID, port.Process = p.pid, p.name
					ports = append(ports, port)
				}
				delete(unowned, target)
			}
		}
	}
	for _, port := range unowned {
		ports = append(ports, port)
	}
	slices.SortFunc(ports, func(a, b agentproto.Port) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), a.Address.Compare(b.Address))
	})
	return ports
}

func networkOf(process string) string {
	namespace, _ := os.Readlink("/proc/" + process + "/ns/net")
	return namespace
}
