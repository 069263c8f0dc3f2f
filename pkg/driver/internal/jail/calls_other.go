//go:build !amd64

package jail

var oldOpenCalls, oldChangeCalls []uintptr
