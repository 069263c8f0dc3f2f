package durable

import (
	"os"

	"golang.org/x/sys/unix"
)

func reflink(dst, src *os.File) bool { return unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil }
