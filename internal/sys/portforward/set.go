// Package portforward holds the local ports that lead to one workspace: those
// that were asked for, and those that follow what listens in its guest.
package portforward

import (
	"cmp"
	"net"
	"slices"
	"time"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// MaxAsked is the most forwards to one workspace, apart from those that follow its guest.
const MaxAsked = 256

// A Plan is all that there is to store of a [Set].
type Plan struct {
	Routes []Route `json:"routes,omitempty"`
	// Follow is the address on which the guest's ports are forwarded. Empty means that they are not.
	Follow string `json:"follow,omitempty"`
	// Unwanted are the guest's ports whose forwards were ended, and must not come back by themselves.
	Unwanted []int `json:"unwanted,omitempty"`
}

// Empty reports whether the plan forwards nothing, now or later.
func (p Plan) Empty() bool { return len(p.Routes) == 0 && p.Follow == "" }

// A Route is one forward. Bind is an IP address, or localhost.
type Route struct {
	Bind      string `json:"bind"`
	LocalPort int    `json:"local_port"`
	Port      int    `json:"port"`
	Auto      bool   `json:"auto,omitempty"`
}

// A Set is for one goroutine at a time.
type Set struct {
	serve    func(local *net.TCPConn, port int)
	forwards []*forward
	follow   string
	unwanted []int
}

type forward struct {
	Route
	// Either it has listeners, or failure says why not.
	listeners []*net.TCPListener
	failure   error
	// missedSince is when the guest's port was first seen not to listen.
	missedSince time.Time
}

// NewSet takes the function that carries each connection to a port of the guest, in a goroutine of its own.
func NewSet(serve func(local *net.TCPConn, port int)) *Set { return &Set{serve: serve} }

// Add begins all that req asks for or nothing, and gives the forwards of its ports in their order.
func (s *Set) Add(req api.ForwardRequest) (added []api.Forward, _ error) {
	bind, err := checkBind(req.Bind)
	if err = cmp.Or(err, checkPorts(req.Ports)); err != nil {
		return nil, err
	}
	before := s.Plan()
	for _, pair := range req.Ports {
		f, err := s.add(Route{Bind: bind, LocalPort: pair.LocalPort, Port: pair.Port}, added)
		if err != nil {
			s.Restore(before)
			return nil, err
		}
		added = append(added, f.describe())
	}
	if req.Auto {
		if bind != s.follow {
			s.drop(func(f *forward) bool { return f.Auto })
		}
		s.follow, s.unwanted = bind, nil
	}
	return added, nil
}

func checkPorts(pairs []api.PortPair) error {
	for _, pair := range pairs {
		if pair.Port < 1 || pair.Port > maxPort || pair.LocalPort < 0 || pair.LocalPort > maxPort {
			return problem.New(problem.Invalid, "%d:%d is not a port to forward", pair.LocalPort, pair.Port).Next("give numbers from 1 to %d, or 0 for any local port", maxPort)
		}
	}
	return nil
}

// add takes over a forward that is as asked, unless the same request has just been given that one.
func (s *Set) add(route Route, given []api.Forward) (*forward, error) {
	asked := 0
	for _, f := range s.forwards {
		if f.Bind == route.Bind && f.Port == route.Port && cmp.Or(route.LocalPort, f.LocalPort) == f.LocalPort && !slices.Contains(given, f.describe()) {
			f.Auto = false
			return f, s.open(f)
		}
		if !f.Auto {
			asked++
		}
	}
	if asked >= MaxAsked {
		return nil, problem.New(problem.Invalid, "a workspace can have %d forwards", MaxAsked).Next("forward fewer ports, or reach them all through `ssh -D`")
	}
	// One that was only found makes way, as it may have the very port.
	s.drop(func(f *forward) bool { return f.Auto && f.Port == route.Port })
	f := &forward{Route: route}
	if err := s.open(f); err != nil {
		return nil, err
	}
	s.forwards = append(s.forwards, f)
	return f, nil
}

// End closes all that req names or nothing, and gives those forwards.
func (s *Set) End(req api.EndForwardsRequest) (ended []api.Forward, _ error) {
	if err := checkPorts(req.Ports); err != nil {
		return nil, err
	}
	var named []*forward
	for _, pair := range req.Ports {
		found := s.matching(func(f *forward) bool {
			return f.Port == pair.Port && cmp.Or(pair.LocalPort, f.LocalPort) == f.LocalPort
		})
		if len(found) == 0 && pair.LocalPort == 0 {
			found = s.matching(func(f *forward) bool { return f.LocalPort == pair.Port })
		}
		if len(found) == 0 {
			return nil, problem.New(problem.NotFound, "no background forward has the port %d", cmp.Or(pair.LocalPort, pair.Port)).Next("`sbx forward --list` shows them")
		}
		named = append(named, found...)
	}
	all := len(req.Ports) == 0 && !req.Auto
	before := s.List()
	if all || req.Auto {
		s.follow, s.unwanted = "", nil
	}
	for _, f := range named {
		if s.follow != "" && !slices.Contains(s.unwanted, f.Port) {
			s.unwanted = append(s.unwanted, f.Port)
		}
	}
	s.drop(func(f *forward) bool { return all || req.Auto && f.Auto || slices.Contains(named, f) })
	after := s.List()
	return slices.DeleteFunc(before, func(f api.Forward) bool { return slices.Contains(after, f) }), nil
}

func (s *Set) matching(wanted func(*forward) bool) []*forward {
	return slices.DeleteFunc(slices.Clone(s.forwards), func(f *forward) bool { return !wanted(f) })
}

func (s *Set) drop(unwanted func(*forward) bool) {
	s.forwards = slices.DeleteFunc(s.forwards, func(f *forward) bool {
		goes := unwanted(f)
		if goes {
			f.close()
		}
		return goes
	})
}

// Close ends every forward. Open connections go on.
func (s *Set) Close() { s.Restore(Plan{}) }

// Plan gives what [Set.Restore] takes.
func (s *Set) Plan() Plan {
	plan := Plan{Follow: s.follow, Unwanted: slices.Clone(s.unwanted)}
	for _, f := range s.forwards {
		plan.Routes = append(plan.Routes, f.Route)
	}
	return plan
}

// Restore makes the set as planned. A forward whose port is taken stays in it, for [Set.Retry].
func (s *Set) Restore(plan Plan) {
	s.follow, s.unwanted = plan.Follow, slices.Clone(plan.Unwanted)
	s.drop(func(f *forward) bool { return !slices.Contains(plan.Routes, f.Route) })
	for _, route := range plan.Routes {
		if !slices.ContainsFunc(s.forwards, func(f *forward) bool { return f.Route == route }) {
			s.forwards = append(s.forwards, &forward{Route: route})
		}
	}
	s.Retry()
}

// Retry listens for the forwards that could not have their ports.
func (s *Set) Retry() {
	for _, f := range s.forwards {
		_ = s.open(f) // List tells
	}
}

// List describes the forwards by their guest's port, and leaves the workspace's name to the caller.
func (s *Set) List() []api.Forward {
	list := []api.Forward{}
	for _, f := range s.forwards {
		list = append(list, f.describe())
	}
	if s.follow != "" && !slices.ContainsFunc(list, func(f api.Forward) bool { return f.Auto }) {
		list = append(list, api.Forward{Auto: true})
	}
	slices.SortStableFunc(list, func(a, b api.Forward) int { return cmp.Or(a.Port-b.Port, a.LocalPort-b.LocalPort) })
	return list
}

func (f *forward) describe() api.Forward {
	info := api.Forward{Address: f.address().String(), LocalPort: f.LocalPort, Port: f.Port, Auto: f.Auto}
	if f.failure != nil {
		info.Problem = f.failure.Error()
	}
	return info
}
