package guest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/streams"
	"sbx/pkg/guest/internal/container"
)

// serviceRunDir has what holds for one boot only.
const serviceRunDir = "/run/sbx-services"

// serviceRoom is what services need of the guest, made once in a boot.
type serviceRoom struct {
	mu       sync.Mutex
	bridged  bool
	networks map[netip.Addr]*container.Network
	// mounted says that the service that is the workspace has its mounts.
	mounted bool
}

// prepare makes whatever s needs and is not there yet.
func (r *serviceRoom) prepare(k *services, s *service) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.bridged {
		if m := k.agent.machine; m != nil {
			if err := m.LoadModules("bridge", "veth"); err != nil {
				return err
			}
		}
		if err := errors.Join(os.MkdirAll(path.Dir(logOf(s.Name)), 0o755), os.MkdirAll(serviceRunDir, 0o700), container.MakeBridge()); err != nil {
			return err
		}
		r.bridged, r.networks = true, map[netip.Addr]*container.Network{link.ServicesRouter: nil}
	}
	if _, made := r.networks[s.Address]; !made {
		network, err := container.NewNetwork(s.Address)
		if err != nil {
			return err
		}
		r.networks[s.Address] = network
	}
	return nil
}

func (r *serviceRoom) network(s *service) *container.Network {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.networks[s.Address]
}

// mountInWorkspace does not wait for the service's turn, since the user's commands need the mounts whatever becomes of it.
func (r *serviceRoom) mountInWorkspace(k *services) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	at := slices.IndexFunc(k.all, func(s *service) bool { return s.Root == "" })
	if at < 0 || r.mounted {
		return nil
	}
	r.mounted = true
	mounts, err := withSources(k.all[at].Service)
	if err != nil {
		return err
	}
	for _, m := range mounts {
		// Docker leaves a new volume to root, and every dev container then needs a chown.
		if user, err := k.agent.defaultAccount(); err == nil && m.Kind == agentproto.MountVolume && isRootsAndEmpty(m.Source) {
			_ = os.Chown(m.Source, int(user.uid), int(user.gid)) // root can use it all the same
		}
	}
	return container.Mount(mounts)
}

func isRootsAndEmpty(dir string) bool {
	var status syscall.Stat_t
	return syscall.Stat(dir, &status) == nil && status.Uid == 0 && container.IsEmpty(dir)
}

// withSources gives a service's mounts, and makes the sources that are missing.
func withSources(s agentproto.Service) ([]agentproto.ServiceMount, error) {
	mounts := slices.Clone(s.Mounts)
	for i := range mounts {
		var err error
		switch m := &mounts[i]; m.Kind {
		case agentproto.MountTmpfs:
		case agentproto.MountFile:
			m.Source = path.Join(serviceRunDir, fmt.Sprint(s.Name, ".", i))
			if err = replace(m.Source, m.Data, m.Mode); err == nil {
				err = os.Chown(m.Source, m.UID, m.GID)
			}
		default:
			err = container.MakeMissing(m.Source, true)
		}
		if err != nil {
			return nil, fmt.Errorf("mount %s: %w", mounts[i].Target, err)
		}
	}
	return mounts, nil
}

// hostsOf gives the lines of /etc/hosts that name the services, as s sees them. A nil s is the workspace.
func (k *services) hostsOf(s *service) (lines []string) {
	for _, other := range k.all {
		if other == s || s == nil && other.Root == "" {
			lines = append(slices.Clone(other.ExtraHosts), lines...)
		}
		if other.Address.IsValid() {
			lines = append(lines, other.Address.String()+"\t"+strings.Join(other.Names, " "))
		}
	}
	return lines
}

// publish has ports of the workspace lead to the service's, until unpublish is called.
func publish(s agentproto.Service) (unpublish func(), _ error) {
	var listeners []net.Listener
	unpublish = func() {
		for _, l := range listeners {
			l.Close()
		}
	}
	for _, port := range s.Ports {
		if s.Address == link.ServicesRouter && port.Published == port.Target {
			continue
		}
		l, err := listenTCP(context.Background(), "", uint32(port.Published))
		if err != nil {
			unpublish()
			return nil, fmt.Errorf("publish port %d: %w", port.Published, err)
		}
		listeners = append(listeners, l)
		spawn(func() { relayTo(l, s.Address, port.Target) })
	}
	return unpublish, nil
}

func relayTo(l net.Listener, address netip.Addr, port uint16) {
	for {
		client, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, most likely
			continue
		}
		spawn(func() {
			server, err := dialService(context.Background(), address, port)
			if err != nil {
				client.Close()
				return
			}
			streams.Join(client.(*net.TCPConn), server.(*net.TCPConn))
		})
	}
}
