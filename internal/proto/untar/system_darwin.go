package untar

import "golang.org/x/sys/unix"

const (
	openForPaths       = unix.O_DIRECTORY
	errUnlinkDirectory = unix.EPERM
)
