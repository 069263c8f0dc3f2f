package sentry

import (
	"slices"

	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// threadsEach is how many threads a guest may have for each process that it may have.
const threadsEach = 8

// limitProcesses makes fork fail before a guest takes too much of the host,
// where each of its processes is one too. Root is held to it, unlike to an
// rlimit. The agent is not, so that a command can still come to the rescue.
func limitProcesses(memoryBytes int64) {
	limit := int(max(512, memoryBytes/(2*processBytes)))
	for _, table := range kernel.SyscallTables() {
		for number, call := range table.Table {
			if !slices.Contains([]string{"clone", "clone3", "fork", "vfork"}, call.Name) {
				continue
			}
			inner := call.Fn
			call.Fn = func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
				all := t.Kernel().RootPIDNamespace()
				if tasks := all.NumTasks(); tasks >= limit && t.ThreadGroup() != t.Kernel().GlobalInit() &&
					(tasks >= threadsEach*limit || len(all.ThreadGroups()) >= limit) {
					return 0, nil, linuxerr.EAGAIN
				}
				return inner(t, number, args)
			}
			table.Table[number] = call
		}
		table.Init()
	}
}
