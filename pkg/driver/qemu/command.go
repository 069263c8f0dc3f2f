package qemu

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"sbx/internal/base/link"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/jail"
	"sbx/pkg/driver/internal/microvm"
)

// A command is QEMU's command line and what it may use. It names files by descriptor or
// relative to the disk directory, so that no path of the user's meets QEMU's option syntax.
type command struct {
	jail.Spec
	kvm bool
}

func newCommand(spec driver.Spec) (*command, error) {
	path, err := findProgram()
	if err != nil {
		return nil, err
	}
	c := &command{kvm: host.ProbeKVM() == nil}
	if c.Spec, err = jailFor(path, c.kvm); err != nil {
		return nil, err
	}
	c.Dir, c.Output, c.Lock = spec.Disk, spec.Console, spec.Lock
	c.add("-S", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none")
	c.add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny")
	c.add("-machine", "microvm,memory-backend=ram,rtc=on,suppress-vmdesc=on")
	c.add("-global", "virtio-mmio.force-legacy=false")
	// What xen-save-devices-state writes has no configuration section.
	c.add("-global", "migration.send-configuration=off")
	c.add("-smp", strconv.Itoa(spec.Shape.CPUs), "-m", fmt.Sprintf("%dB", spec.Shape.MemoryBytes))
	if c.kvm {
		c.add("-accel", "kvm", "-cpu", "host")
	} else {
		// Five-level paging and "fast" string moves are both slower when emulated.
		c.add("-accel", "tcg,tb-size=256", "-cpu", "max,la57=off,erms=off,fsrm=off")
	}
	return c, nil
}

func (c *command) add(args ...string) { c.Args = append(c.Args, args...) }

// inherit gives the descriptor that f will have in QEMU.
func (c *command) inherit(f *os.File) int {
	c.Inherit = append(c.Inherit, f)
	return jail.FirstInherited + len(c.Inherit) - 1
}

// readable lets QEMU read a file of the disk directory, under its name there.
func (c *command) readable(name string) string {
	c.Files = append(c.Files, jail.File{Source: filepath.Join(c.Dir, name), Path: name, Access: jail.Read})
	return name
}

// memory maps f privately: the guest's writes never reach the file. The path only has to be no directory: see [jail.Spec.Image].
func (c *command) memory(f *os.File, size int64) {
	c.Image = f
	c.add("-object", fmt.Sprintf("memory-backend-file,id=ram,size=%d,share=off,reserve=off,mem-path=/dev/null", size))
}

func (c *command) console(socket *os.File) {
	c.add("-chardev", fmt.Sprintf("socket,id=console,fd=%d", c.inherit(socket)), "-serial", "chardev:console")
}

func (c *command) monitor(socket *os.File) {
	c.add("-chardev", fmt.Sprintf("socket,id=qmp,fd=%d", c.inherit(socket)), "-mon", "chardev=qmp,mode=control")
}

func (c *command) network(socket *os.File) {
	c.add("-netdev", fmt.Sprintf("socket,id=net,fd=%d", c.inherit(socket)))
	c.add("-device", fmt.Sprintf("virtio-net-device,netdev=net,mac=%s,host_mtu=%d", link.GuestMAC, link.MTU))
}

// disks gives QEMU each layer as a set of descriptors, from which it takes the one that has the access that it needs.
func (c *command) disks(drives []*drive, opened func(*os.File)) error {
	nodes := []object{
		blockNode("root", c.readable(microvm.RootFile), "raw", false),
		blockNode("modules", c.readable(microvm.ModulesFile), "raw", false),
	}
	var writable []string
	for _, d := range drives {
		for i, l := range d.layers {
			for _, access := range d.accessTo(l) {
				f, err := os.OpenFile(d.path(l), access, 0)
				if err != nil {
					return err
				}
				opened(f)
				c.add("-add-fd", fmt.Sprintf("fd=%d,set=%d,opaque=%d", c.inherit(f), d.fdset(l), access))
			}
			node := d.blockNode(l)
			if i > 0 {
				node["backing"] = d.node(d.layers[i-1])
			}
			nodes = append(nodes, node)
		}
		writable = append(writable, d.node(d.top()))
	}
	for _, node := range nodes {
		text, err := json.Marshal(node)
		if err != nil {
			return err
		}
		c.add("-blockdev", string(text))
	}
	c.add("-device", "virtio-blk-device,drive=root", "-device", "virtio-blk-device,drive=modules")
	// On a full host disk the guest waits. An I/O error would cost it its file system.
	for _, name := range writable {
		c.add("-device", "virtio-blk-device,werror=enospc,drive="+name)
	}
	return nil
}

func blockNode(name, file, format string, writable bool) object {
	return object{
		"node-name": name, "driver": format, "read-only": !writable, "discard": "unmap",
		// The workspace's own lock keeps other writers away.
		"file": object{"driver": "file", "filename": file, "locking": "off"},
	}
}

func (c *command) boot(initramfs *os.File, agentKey []byte) error {
	own := "reboot=t"
	if !c.kvm {
		cpu, err := host.ReadCPU()
		if err != nil {
			return err
		}
		// An emulated guest reads the host's counter, and cannot calibrate it on a busy host.
		own += fmt.Sprintf(" mitigations=off no_timer_check tsc=reliable tsc_early_khz=%d", cpu.CounterKHz)
		// A booting kernel rewrites its own code, and before QEMU 8.1 a second
		// emulated CPU may go on running the old code. The agent starts the others.
		own += " maxcpus=1"
	}
	args, err := microvm.KernelArgs(own, agentKey)
	if err != nil {
		return err
	}
	initrd := fmt.Sprintf("/proc/self/fd/%d", c.inherit(initramfs))
	c.Files = append(c.Files, jail.File{Source: initrd, Path: initrd, Access: jail.Copy})
	c.add("-kernel", c.readable(microvm.KernelFile), "-initrd", initrd, "-append", args)
	return nil
}
