package netproc

import (
	"time"

	"sbx/pkg/network"
)

// OnSent has tell called with the bytes that the guest has sent in all, soon after that has grown. It comes before Start.
func (p *Process) OnSent(tell func(total int64)) { p.onSent = tell }

// reportSent keeps the supervisor within a 256th of the total, so that a kill of either process
// costs the account no more than that. While the guest sends nothing, it does nothing.
func (in *inside) reportSent(stack *network.Stack) {
	var told int64
	for toldAt := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		switch total, more := stack.Sent(); {
		case total == told:
			<-more
		case total-told > told/256 || time.Since(toldAt) > time.Second:
			if _, err := in.ask(request{Op: opSent, Sent: total}); err != nil {
				time.Sleep(100 * time.Millisecond) // The workspace is ending, or is short of descriptors.
				continue
			}
			told, toldAt = total, time.Now()
		}
	}
}
