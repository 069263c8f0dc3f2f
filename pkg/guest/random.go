package guest

import (
	"bufio"
	"crypto/rand"
	"io"
	"sync"

	"golang.org/x/crypto/ssh"
)

// batchedRandom reads the kernel's randomness ahead. SSH pads each packet with some,
// which would otherwise be half of the agent's system calls in a transfer.
type batchedRandom struct {
	mu    sync.Mutex
	ahead *bufio.Reader
}

func (r *batchedRandom) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return io.ReadFull(r.ahead, p)
}

// forOneConnection gives each a buffer of its own. A fork drops the old connections, and so reuses none of its parent's bytes.
func forOneConnection(config ssh.ServerConfig) *ssh.ServerConfig {
	config.Rand = &batchedRandom{ahead: bufio.NewReader(rand.Reader)}
	return &config
}
