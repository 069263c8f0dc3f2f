//go:build !amd64

package kernelprobe

// tracing has machine code for amd64 alone.
func tracing() map[string]observation { return nil }
