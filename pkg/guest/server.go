package guest

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"log"
	"net"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/link"
	"sbx/internal/proto/agentproto"
)

func (a *agent) serve(key ed25519.PublicKey) error {
	config, err := serverConfig(key, a.ciphers())
	if err != nil {
		return err
	}
	listener, err := listenTCP(context.Background(), link.GuestIP.String(), link.AgentPort)
	if err != nil {
		return err
	}
	log.Print("ready")
	acceptAll(listener, func(conn net.Conn) {
		c := newConnection(a, conn.(*net.TCPConn))
		a.mu.Lock()
		a.connections = append(a.connections, c)
		a.mu.Unlock()
		spawn(func() {
			defer a.forget(c)
			c.serve(config)
		})
	})
	return errors.New("the listener was closed")
}

// acceptAll outlasts a shortage of descriptors or memory.
func acceptAll(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			handle(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// ciphers offers an emulated guest only the one that needs no special
// instructions. The emulation of those for AES-GCM is several times slower.
func (a *agent) ciphers() []string {
	if a.machine != nil && a.machine.Emulated() {
		return []string{agentproto.CipherChaCha}
	}
	return []string{agentproto.CipherAES, agentproto.CipherChaCha}
}

func serverConfig(key ed25519.PublicKey, ciphers []string) (*ssh.ServerConfig, error) {
	trusted, err := ssh.NewPublicKey(key)
	if err != nil {
		return nil, err
	}
	config := &ssh.ServerConfig{
		Config: ssh.Config{
			KeyExchanges: []string{agentproto.KeyExchange},
			Ciphers:      ciphers,
		},
		ServerVersion: fmt.Sprint("SSH-2.0-sbx_agent_", agentproto.Version),
		PublicKeyCallback: func(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
			if !bytes.Equal(offered.Marshal(), trusted.Marshal()) {
				return nil, errors.New("not the supervisor's key")
			}
			return nil, nil
		},
	}
	// SSH demands a host key, but the link already says who is at this end,
	// and every fork would share a secret one.
	hostKey, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if err != nil {
		return nil, err
	}
	config.AddHostKey(hostKey)
	return config, nil
}

func (a *agent) forget(c *connection) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.connections = slices.DeleteFunc(a.connections, func(other *connection) bool { return other == c })
}

// dropOlderThan ends the connections that a restored guest still believes in.
func (a *agent) dropOlderThan(c *connection) {
	a.mu.Lock()
	older := slices.Clone(a.connections[:max(0, slices.Index(a.connections, c))])
	a.mu.Unlock()
	for _, old := range older {
		old.drop()
	}
}
