package compose

import (
	"cmp"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"sbx/internal/base/link"
	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
)

const maxPorts = 256

// connect gives the services their addresses, names and ports.
func (p *Project) connect(services []agentproto.Service) error {
	// The services that share a namespace with the main one, or ask for the host's, have the workspace's.
	addresses := map[string]netip.Addr{"host": link.ServicesRouter, "none": {}}
	if main, ok := p.model.Services[p.source.Main]; ok {
		addresses[p.networkOf(main)] = link.ServicesRouter
		if main.NetworkMode == "none" {
			p.warn(main, "network_mode", "", "is not honoured for the workspace itself; use --egress none")
		}
	}
	next := link.ServicesRouter
	publishers := map[uint16]string{}
	for i, s := range p.ordered {
		out, network := &services[i], p.networkOf(s)
		if _, known := addresses[network]; !known {
			next = next.Next()
			addresses[network] = next
		}
		if mode := s.NetworkMode; mode != "" && !slices.Contains([]string{"host", "none", "bridge", "default"}, mode) && !strings.HasPrefix(mode, types.ServicePrefix) {
			p.warn(s, "network_mode", "", "is not honoured: it names nothing in the project")
		}
		out.Address, out.Hostname, out.Names = addresses[network], cmp.Or(s.Hostname, s.Name), p.namesOf(s)
		if !isHostName(out.Hostname) || len(out.Hostname) > 64 {
			return p.fault(s, "hostname", "", "is not a host name of up to 64 characters")
		}
		out.ExtraHosts = p.extraHosts(s)
		if err := p.publish(out, s, publishers); err != nil {
			return err
		}
	}
	return nil
}

// networkOf is the same for services that share a network namespace. The library has refused any cycle.
func (p *Project) networkOf(s types.ServiceConfig) string {
	if name, shares := strings.CutPrefix(s.NetworkMode, types.ServicePrefix); shares && p.runs(name) {
		return p.networkOf(p.model.Services[name])
	}
	if s.NetworkMode == "host" || s.NetworkMode == "none" {
		return s.NetworkMode
	}
	return types.ServicePrefix + s.Name
}

// isHostName keeps a name from adding a line to /etc/hosts.
func isHostName(name string) bool { return regexp.MustCompile(`^[\w.-]{1,253}$`).MatchString(name) }

func (p *Project) namesOf(s types.ServiceConfig) (names []string) {
	all := []string{s.Name, s.Hostname, s.ContainerName}
	for _, network := range slices.Sorted(maps.Keys(s.Networks)) {
		if settings := s.Networks[network]; settings != nil {
			all = append(all, settings.Aliases...)
		}
	}
	for _, other := range p.ordered {
		for _, l := range other.Links {
			if name, alias, _ := strings.Cut(l, ":"); name == s.Name {
				all = append(all, alias)
			}
		}
	}
	for _, name := range all {
		if isHostName(name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (p *Project) extraHosts(s types.ServiceConfig) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(s.ExtraHosts)) {
		for _, text := range s.ExtraHosts[name] {
			// To a service, the host is the workspace.
			address, err := netip.ParseAddr(strings.Replace(text, "host-gateway", link.ServicesRouter.String(), 1))
			if err != nil || address.Zone() != "" || !isHostName(name) {
				p.warn(s, "extra_hosts", name, "has an entry that is no name and address, which is left out")
				continue
			}
			lines = append(lines, address.String()+"\t"+name)
		}
	}
	return lines
}

func (p *Project) publish(out *agentproto.Service, s types.ServiceConfig, publishers map[uint16]string) error {
	for _, text := range s.Expose {
		if port, err := strconv.ParseUint(strings.TrimSuffix(text, "/tcp"), 10, 16); err == nil {
			out.Exposed = append(out.Exposed, uint16(port))
		}
	}
	for _, port := range s.Ports {
		target := strconv.Itoa(int(port.Target))
		first, _, _ := strings.Cut(port.Published, "-")
		// Docker would choose any free port. Its own number is the one that a person can guess.
		anyPort := first == "" || first == "0"
		if anyPort {
			first = target
		}
		published, err := strconv.ParseUint(first, 10, 16)
		if err != nil || port.Target == 0 || port.Target > 65535 {
			return p.fault(s, "ports", target, "must have ports from 1 to 65535")
		}
		if cmp.Or(port.Protocol, "tcp") != "tcp" {
			p.warn(s, "ports", target, "does not publish %s/%.10s: only TCP is forwarded", target, port.Protocol)
			continue
		}
		out.Exposed = append(out.Exposed, uint16(port.Target))
		mapped := api.ServicePort{Published: uint16(published), Target: uint16(port.Target)}
		switch other, taken := publishers[mapped.Published]; {
		case slices.Contains(out.Ports, mapped): // on another address of the host
		case !out.Address.IsValid():
			p.warn(s, "ports", target, "is not honoured: the service has no network")
		case taken && anyPort:
			p.warn(s, "ports", target, "does not publish %s, which %s has; give it a number of its own", target, other)
		case taken:
			return p.fault(s, "ports", first, "publishes %s, and so does %s", first, other)
		case len(publishers) == maxPorts:
			return p.fault(s, "ports", first, "is past the limit of %d ports", maxPorts)
		default:
			publishers[mapped.Published], out.Ports = s.Name, append(out.Ports, mapped)
		}
	}
	return nil
}

// Publish has a port of the workspace lead to that port of a service, for a devcontainer.json's
// "SERVICE:PORT". It gives the workspace's port, or else why there is none.
func (p *Plan) Publish(service string, port uint16) (published uint16, whyNot string) {
	at := slices.IndexFunc(p.Services, func(s agentproto.Service) bool { return slices.Contains(s.Names, service) })
	if at < 0 || !p.Services[at].Address.IsValid() {
		return 0, "no such service is on the network"
	}
	s := &p.Services[at]
	if i := slices.IndexFunc(s.Ports, func(other api.ServicePort) bool { return other.Target == port }); i >= 0 {
		return s.Ports[i].Published, ""
	}
	if slices.Contains(p.Published(), port) {
		return 0, "another service publishes that port"
	}
	s.Ports = append(s.Ports, api.ServicePort{Published: port, Target: port})
	return port, ""
}

// Published lists the workspace's ports that lead to services.
func (p *Plan) Published() (ports []uint16) {
	for _, s := range p.Services {
		for _, port := range s.Ports {
			ports = append(ports, port.Published)
		}
	}
	return ports
}
