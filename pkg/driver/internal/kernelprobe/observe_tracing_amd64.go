package kernelprobe

import (
	"encoding/binary"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// program is put where a tracee is about to start, and works on the word that RBX points to.
var program = []byte{
	0x90,                   // 0: nop
	0xc7, 0x03, 7, 0, 0, 0, // 1: mov dword [rbx], 7
	0x90,                           // 7: nop
	0xb8, unix.SYS_GETPID, 0, 0, 0, // 8: mov eax, getpid
	0x0f, 0x05, // 13: syscall
	0xc6, 0x43, 3, 1, // 15: mov byte [rbx+3], 1
	0xcc, // 19: int3
}

type tracee struct {
	pid         int
	start, word uint64
}

func traced(observe func(tracee) string) observation {
	return func() string {
		t := tracee{pid: must(syscall.ForkExec("/bin/true", []string{"true"}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Ptrace: true}}))}
		defer job{pid: t.pid}.next()
		defer unix.Kill(t.pid, unix.SIGKILL) //nolint:errcheck // it is our child
		must(unix.Wait4(t.pid, nil, 0, nil))
		registers := t.registers()
		t.start, t.word = registers.Rip, registers.Rsp-512
		registers.Rbx = t.word
		check(unix.PtraceSetRegs(t.pid, &registers))
		must(unix.PtracePokeText(t.pid, uintptr(t.start), program))
		must(unix.PtracePokeData(t.pid, uintptr(t.word), make([]byte, 8)))
		return observe(t)
	}
}

func (t tracee) registers() (registers unix.PtraceRegs) {
	check(unix.PtraceGetRegs(t.pid, &registers))
	return registers
}

// resume says where and why the tracee stops next.
func (t tracee) resume(request uintptr) string {
	must(call(unix.SYS_PTRACE, request, uintptr(t.pid)))
	var status unix.WaitStatus
	must(unix.Wait4(t.pid, &status, 0, nil))
	var info unix.Siginfo
	must(call(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(t.pid), 0, uintptr(unsafe.Pointer(&info))))
	word, registers := make([]byte, 4), t.registers()
	must(unix.PtracePeekData(t.pid, uintptr(t.word), word))
	const trapFlag = 1 << 8
	return fmt.Sprintf("[status=%#x code=%d at=%d word=%x stepping=%v]", uint32(status), info.Code, registers.Rip-t.start, word, registers.Eflags&trapFlag != 0)
}

func debugRegister(index int) uintptr { return uintptr(848 + 8*index) }

// watch sets the second debug register, with the four bits that say for what.
func (t tracee) watch(address, kind uint64) error {
	must(unix.PtracePokeUser(t.pid, debugRegister(1), binary.NativeEndian.AppendUint64(nil, address)))
	_, err := unix.PtracePokeUser(t.pid, debugRegister(7), binary.NativeEndian.AppendUint64(nil, 1<<2|kind<<20))
	return err
}

func (t tracee) hit() string {
	status := make([]byte, 8)
	must(unix.PtracePeekUser(t.pid, debugRegister(6), status))
	return fmt.Sprintf("slots=%#x", status[0]&0xf)
}

func tracing() map[string]observation {
	const execute, writeFour, accessFour = 0b0000, 0b1101, 0b1111
	const cont, step = unix.PTRACE_CONT, unix.PTRACE_SINGLESTEP
	all := map[string]observation{}
	for name, observe := range map[string]func(tracee) string{
		"steps and a breakpoint": func(t tracee) string { return say(t.resume(step), t.resume(step), t.resume(cont)) },
		"system calls": func(t tracee) string {
			check(unix.PtraceSetOptions(t.pid, unix.PTRACE_O_TRACESYSGOOD))
			return say(t.resume(unix.PTRACE_SYSCALL), t.registers().Orig_rax, t.resume(unix.PTRACE_SYSCALL), int(t.registers().Rax) == t.pid)
		},
		"a watchpoint": func(t tracee) string {
			return say(t.watch(t.word, writeFour), t.resume(cont), t.hit(), t.resume(cont), t.hit(), t.resume(cont))
		},
		"a watchpoint while stepping": func(t tracee) string {
			return say(t.watch(t.word, writeFour), t.resume(step), t.hit(), t.resume(step), t.hit(), t.resume(step), t.hit())
		},
		"a hardware breakpoint": func(t tracee) string {
			return say(t.watch(t.start+7, execute), t.resume(cont), t.hit(), t.resume(cont))
		},
		"a crooked watchpoint":  func(t tracee) string { return say(t.watch(t.word+1, writeFour)) },
		"a watchpoint on reads": func(t tracee) string { return say(t.watch(t.word, accessFour)) },
		"a signal on its way": func(t tracee) string {
			return say(unix.Kill(t.pid, unix.SIGUSR1), t.resume(cont), t.resume(cont))
		},
		"memory": func(t tracee) string {
			memory, word := must(os.OpenFile(fmt.Sprintf("/proc/%d/mem", t.pid), os.O_RDWR, 0)), make([]byte, 4)
			defer memory.Close()
			must(memory.WriteAt([]byte{9}, int64(t.start)+3))
			seen := t.resume(cont)
			must(unix.ProcessVMReadv(t.pid, []unix.Iovec{{Base: &word[0], Len: 4}}, []unix.RemoteIovec{{Base: uintptr(t.word), Len: 4}}, 0))
			return say(seen, word, statFields(t.pid)[2])
		},
	} {
		all["ptrace: "+name] = traced(observe)
	}
	all["ptrace: attaching"] = onTerminal(func(p pty) string {
		j := p.start("echo >&3; read line; exit 5", syscall.SysProcAttr{})
		return say(j.tells(), unix.PtraceSeize(j.pid), unix.PtraceInterrupt(j.pid), j.next(), unix.PtraceDetach(j.pid), write(p.master, "\r"), j.next())
	})
	return all
}
