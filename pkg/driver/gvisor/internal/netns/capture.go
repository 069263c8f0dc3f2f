package netns

// Freeze readies the namespaces for the kernel's save, and thaw undoes it. No task may run in between.
func (n *Network) Freeze() (thaw func()) {
	namespaces := n.all()
	for _, ns := range namespaces {
		ns.recordDevices()
		ns.recordConnections()
	}
	ends, marked := n.vethEnds(), make(chan *vethEnd)
	for _, e := range ends {
		e.marked = marked
		e.hold()
	}
	for _, e := range ends {
		e.peer = e.flush()
	}
	// The kernel pauses the first itself.
	for _, ns := range namespaces[1:] {
		ns.stack.Pause()
	}
	return func() {
		for _, ns := range namespaces[1:] {
			ns.stack.Resume()
		}
		n.release()
	}
}

// release lets frames flow again, and drops the record.
func (n *Network) release() {
	for _, e := range n.vethEnds() {
		e.release()
	}
	for _, ns := range n.all() {
		ns.devices, ns.routes, ns.tracked = nil, nil, nil
	}
}
