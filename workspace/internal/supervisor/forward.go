package supervisor

import (
	"context"
	"net"
	"os"

	"sbx/internal/sys/portforward"
	"sbx/internal/sys/streams"
	"sbx/workspace/internal/supervisorapi"
)

// serveForward takes no port for the question whether it knows the request.
func (s *supervisor) serveForward(c *supervisorapi.Channel, port uint16) {
	if port == 0 {
		c.Finish(nil)
		return
	}
	serveClient(s, c, c.ReceiveTCP, func(client *net.TCPConn) {
		guest, err := s.dialPort(port)
		if err != nil {
			portforward.Refuse(client)
			s.log.Warn("could not forward a connection", "port", port, "error", err)
			return
		}
		defer context.AfterFunc(s.ending, func() { client.Close() })()
		streams.Join(client, guest)
	})
}

// reviveForwards replaces a daemon that has crashed while it listened for this workspace. One that was stopped stays so.
func (s *supervisor) reviveForwards() {
	for _, path := range []string{s.Dir.Forwards(), s.Home.Forwarding()} {
		if _, err := os.Stat(path); err != nil {
			return
		}
	}
	go func() {
		if err := s.summonDaemon(); err != nil && s.ending.Err() == nil {
			s.log.Error("no daemon starts, so nothing listens for the background forwards", "error", err)
		}
	}()
}
