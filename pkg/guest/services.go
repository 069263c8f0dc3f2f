package guest

import (
	"context"
	"path"
	"slices"
	"sync"

	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/logfile"
	"sbx/pkg/api"
)

// services is the guest's Compose project. Being in the agent's memory, it goes wherever the guest's processes go.
type services struct {
	agent *agent
	// all is set by the first hello, and is in an order in which each comes after those that it depends on.
	all []*service

	mu sync.Mutex
	// changed is closed, and replaced, whenever a status has changed.
	changed chan struct{}

	room serviceRoom
}

type service struct {
	agentproto.Service
	log *logfile.Writer

	// These are guarded by the lock of the services.
	status serviceStatus
	// cancel stops it, and done is closed once it has no process and will get none. Both are nil before its first start.
	cancel context.CancelFunc
	done   chan struct{}
}

type serviceStatus struct {
	state    api.ServiceState
	health   api.ServiceHealth
	pid      int
	exit     *api.Exit
	restarts int
	problem  string
	// ready says that it has done what can be seen of starting, and crashes how often it has exited in a row before that.
	ready   bool
	crashes int
}

func newServices(a *agent, defined []agentproto.Service) *services {
	k := &services{agent: a, changed: make(chan struct{})}
	for _, d := range defined {
		k.all = append(k.all, &service{Service: d, log: logfile.New(logOf(d.Name)), status: serviceStatus{state: api.ServiceStopped}})
	}
	return k
}

func logOf(service string) string { return path.Join(agentproto.ComposeDir, "logs", service+".log") }

func (k *services) find(name string) *service {
	if at := slices.IndexFunc(k.all, func(s *service) bool { return s.Name == name }); at >= 0 {
		return k.all[at]
	}
	return nil
}

// choose gives the named services, or all, in their order.
func (k *services) choose(names []string, withDependencies bool) []*service {
	if len(names) == 0 {
		return k.all
	}
	names = slices.Clone(names)
	for _, s := range slices.Backward(k.all) {
		if withDependencies && slices.Contains(names, s.Name) {
			for _, d := range s.DependsOn {
				names = append(names, d.Service)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(k.all), func(s *service) bool { return !slices.Contains(names, s.Name) })
}

func (k *services) update(s *service, change func(*serviceStatus)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change(&s.status)
	close(k.changed)
	k.changed = make(chan struct{})
}

// statuses are all of one instant. changed is closed when they no longer hold.
func (k *services) statuses() (_ map[*service]serviceStatus, changed <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := map[*service]serviceStatus{}
	for _, s := range k.all {
		now[s] = s.status
	}
	return now, k.changed
}

// await calls reached after each change, until that says yes or ctx ends.
func (k *services) await(ctx context.Context, reached func(map[*service]serviceStatus) bool) {
	for {
		now, changed := k.statuses()
		if reached(now) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (k *services) list() []api.Service {
	now, _ := k.statuses()
	list := []api.Service{}
	for _, s := range k.all {
		st := now[s]
		list = append(list, api.Service{
			Name: s.Name, Image: s.Image, State: st.state, Health: st.health, PID: st.pid, Exit: st.exit,
			Restarts: st.restarts, Ports: append([]api.ServicePort{}, s.Ports...), Problem: st.problem,
		})
	}
	return list
}

// start leaves those alone that run or are about to. With again unset, it also leaves those that have done their job.
func (k *services) start(chosen []*service, again func(*service) bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, s := range chosen {
		if st := s.status; !st.over() || st.completed() && !again(s) {
			continue
		}
		ctx, cancel := context.WithCancel(context.Background())
		done := make(chan struct{})
		s.cancel, s.done, s.status = cancel, done, serviceStatus{state: api.ServiceWaiting}
		spawn(func() {
			defer close(done)
			defer cancel()
			k.supervise(ctx, s)
		})
	}
}

// stop ends each service once those that depend on it have ended, and returns when all have, or ctx does.
func (k *services) stop(ctx context.Context, chosen []*service) {
	gone := map[*service]chan struct{}{}
	for _, s := range chosen {
		gone[s] = make(chan struct{})
	}
	for _, s := range chosen {
		spawn(func() {
			defer close(gone[s])
			for _, other := range chosen {
				if slices.ContainsFunc(other.DependsOn, func(d agentproto.Dependency) bool { return d.Service == s.Name }) {
					select {
					case <-gone[other]:
					case <-ctx.Done():
					}
				}
			}
			k.mu.Lock()
			cancel, done := s.cancel, s.done
			k.mu.Unlock()
			if cancel != nil {
				cancel()
				select {
				case <-done:
				case <-ctx.Done():
				}
			}
		})
	}
	for _, s := range chosen {
		<-gone[s]
	}
}

func (st serviceStatus) over() bool {
	return st.state == api.ServiceStopped || st.state == api.ServiceExited || st.state == api.ServiceFailed
}

func (st serviceStatus) completed() bool { return st.state == api.ServiceExited && st.exit.Code == 0 }
