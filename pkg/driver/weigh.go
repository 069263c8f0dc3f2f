package driver

// A Weigher is a driver that says beforehand what its work takes from the host, so
// that work for which there is no room is never begun. Files that cannot be read
// weigh nothing: the work itself reports them.
type Weigher interface {
	// WeighStart gives the memory that a start fills. Each guest takes own for itself, and all that
	// are restored from the same files map shared together. It reads the Shape and the Memory of spec.
	WeighStart(spec Spec) (own, shared int64)

	// WeighClone gives the bytes of a disk and its volumes that a clone or a
	// snapshot copies, on a file system that has no reflinks.
	WeighClone(disk string) int64
}
