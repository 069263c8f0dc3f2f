package clusterrig

import (
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// A service stands in for kube-proxy: it gives each connection to the next router that takes it.
type service struct {
	listeners []net.Listener
	routers   []*pod
	turn      atomic.Uint32
}

func serve(address string, c container, routers []*pod) (*service, error) {
	s := &service{routers: routers}
	for _, p := range c.Ports {
		port := strconv.Itoa(p.ContainerPort)
		l, err := net.Listen("tcp", net.JoinHostPort(address, port))
		if err != nil {
			return nil, err
		}
		s.listeners = append(s.listeners, l)
		go func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				go s.pass(conn.(*net.TCPConn), port)
			}
		}()
	}
	return s, nil
}

func (s *service) pass(near *net.TCPConn, port string) {
	defer near.Close()
	first := int(s.turn.Add(1))
	for i := range s.routers {
		conn, err := net.DialTimeout("tcp", net.JoinHostPort(s.routers[(first+i)%len(s.routers)].Address, port), 2*time.Second)
		if err != nil {
			continue
		}
		far := conn.(*net.TCPConn)
		defer far.Close()
		var both sync.WaitGroup
		both.Go(func() { relay(far, near) })
		relay(near, far)
		both.Wait()
		return
	}
}

func relay(to, from *net.TCPConn) {
	if _, err := io.Copy(to, from); err != nil {
		to.Close()
		from.Close()
	}
	_ = to.CloseWrite() // it may have gone
}

func (s *service) close() {
	for _, l := range s.listeners {
		l.Close()
	}
}
