package durable

import "os"

func reflink(_, _ *os.File) bool { return false }
