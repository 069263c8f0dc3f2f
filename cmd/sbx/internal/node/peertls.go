package node

import (
	"crypto/tls"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/cluster"
)

// rereadEvery is how soon renewed certificates are used. Restarting for them would pause every workspace.
const rereadEvery = 10 * time.Second

// peerTLS keeps the last certificates that could be read, since their files are not replaced in one step.
func (n *node) peerTLS() (*tls.Config, error) {
	last, err := cluster.PeerTLS(n.PeerTLS)
	var mu sync.Mutex
	read := time.Now()
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(read) > rereadEvery {
			read = time.Now()
			if next, err := cluster.PeerTLS(n.PeerTLS); err == nil {
				last = next
			} else {
				n.log.Warn("keeping the last certificates", "error", err)
			}
		}
		return last, nil
	}}, err
}
