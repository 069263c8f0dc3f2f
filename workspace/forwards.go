package workspace

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/portforward"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

// forwarding listens on the host for workspaces' ports. What it listens for is
// stored in each workspace's directory, and so moves and goes with that.
type forwarding struct {
	*stateDir
	power *power
}

// KeepForwards listens again for the stored forwards, until stop is called. It comes before any other use of the manager.
func (p *forwarding) KeepForwards() (stop func()) {
	all, err := p.names()
	if err != nil {
		p.log.Error("could not look for forwards", "error", err)
	}
	for _, name := range all {
		var plan portforward.Plan
		if err := durable.ReadRecord(p.home.Workspace(name).Forwards(), format, &plan); err == nil {
			p.startForwarder(name, plan)
		} else if !errors.Is(err, fs.ErrNotExist) {
			p.log.Error("a workspace has lost its forwards", "name", name, "error", err)
		}
	}
	return func() {
		_ = os.Remove(p.home.Forwarding()) // at worst, a supervisor starts another daemon
		for _, f := range p.forwarders.list() {
			f.close()
		}
	}
}

func (p *forwarding) startForwarder(name string, plan portforward.Plan) *forwarder {
	f := &forwarder{name: name, auditedAt: map[int]time.Time{}}
	f.ctx, f.end = context.WithCancel(context.Background())
	f.ports = portforward.NewSet(func(local *net.TCPConn, port int) { p.carry(f, local, port) })
	f.ports.Restore(plan)
	p.forwarders.put(name, f)
	_ = os.WriteFile(p.home.Forwarding(), nil, 0o600) // without it, only a command starts the next daemon
	go p.keepTending(f)
	return f
}

// keepTending asks a stuck supervisor less and less often. Each request stays
// in its socket's queue, and a full queue would keep it from being found and killed.
func (p *forwarding) keepTending(f *forwarder) {
	for pause := portforward.Step; ; {
		select {
		case <-f.ctx.Done():
			return
		case <-time.After(pause):
		}
		if pause = min(2*pause, 5*time.Minute); !errors.Is(p.tend(f.ctx, f), supervisorapi.ErrStuck) {
			pause = portforward.Step
		}
	}
}

// tend takes the ports that have come free, and follows the guest. That is not a use of the workspace.
func (p *forwarding) tend(ctx context.Context, f *forwarder) error {
	f.mu.Lock()
	f.ports.Retry()
	name, follows := f.name, f.ports.Follows()
	f.mu.Unlock()
	if !follows {
		return nil
	}
	listeners, err := listenersIn(ctx, p.home.Workspace(name))
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil && f.name == name && f.ports.Follow(listeners, time.Now()) {
		if err := storeForwards(p.home.Workspace(name), f.ports.Plan()); err != nil {
			p.log.Warn("could not store the ports that listen", "name", name, "error", err)
		}
	}
	return err
}

func storeForwards(dir layout.Workspace, plan portforward.Plan) error {
	if plan.Empty() {
		return durable.Remove(dir.Forwards())
	}
	return durable.WriteRecord(dir.Forwards(), format, plan)
}

// carry wakes the workspace, and leaves the connection to its supervisor so that it outlives this daemon.
func (p *forwarding) carry(f *forwarder, local *net.TCPConn, port int) {
	open := func(ctx context.Context, dir layout.Workspace) (*Session, error) {
		return supervisorapi.Forward(ctx, dir, uint16(port))
	}
	name := f.workspace()
	session, err := p.power.connect(f.ctx, name, open)
	for err != nil && f.workspace() != name { // It waited behind a rename.
		name = f.workspace()
		session, err = p.power.connect(f.ctx, name, open)
	}
	if err == nil {
		defer session.Close()
		err = session.Hand(local)
	}
	if err != nil {
		portforward.Refuse(local)
		p.log.Warn("could not forward a connection", "name", name, "port", port, "error", err)
	} else if f.dueForAudit(port) {
		p.audit(name).Record(api.AuditEvent{Kind: api.AuditForward, Target: "localhost:" + strconv.Itoa(port), Detail: "background forward"})
	}
}

// Forwards describes those of every workspace, by its name and its port.
func (p *forwarding) Forwards() ([]api.Forward, error) {
	list := []api.Forward{}
	for _, f := range p.forwarders.list() {
		list = append(list, f.describe()...)
	}
	slices.SortStableFunc(list, func(a, b api.Forward) int { return cmp.Compare(a.Workspace, b.Workspace) })
	return list, nil
}

// AddForwards listens for all the ports of a request or for none, and gives their forwards. It wakes nothing.
func (p *forwarding) AddForwards(ctx context.Context, name string, req api.ForwardRequest) ([]api.Forward, error) {
	if len(req.Ports) == 0 && !req.Auto {
		return nil, problem.New(problem.Invalid, "there is nothing to forward").Next("give ports, or auto")
	}
	added, err := p.changeForwards(ctx, name, func(ports *portforward.Set) ([]api.Forward, error) { return ports.Add(req) })
	if err != nil {
		return nil, err
	}
	// Whatever happens from here on, the forwards have been made.
	ctx, cancel := timeouts.Within(ctx, 5*time.Second)
	defer cancel()
	if err := p.supervisors.CanForward(ctx, p.home.Workspace(name)); problem.Is(err, problem.Conflict) {
		progress.Notice(ctx, "%s was started by an older sbx, and refuses these connections until you run `sbx pause %[1]s`", name)
	}
	if f := p.forwarders.get(name); f != nil && req.Auto {
		_ = p.tend(ctx, f) // the next look finds them
		added = append(added, slices.DeleteFunc(f.describe(), func(found api.Forward) bool { return !found.Auto })...)
	}
	return added, nil
}

// EndForwards frees local ports, and gives the forwards that had them.
func (p *forwarding) EndForwards(ctx context.Context, name string, req api.EndForwardsRequest) ([]api.Forward, error) {
	return p.changeForwards(ctx, name, func(ports *portforward.Set) ([]api.Forward, error) { return ports.End(req) })
}

// changeForwards has the listeners and the stored plan change together, or neither.
func (p *forwarding) changeForwards(ctx context.Context, name string, change func(*portforward.Set) ([]api.Forward, error)) (changed []api.Forward, err error) {
	err = p.withLock(ctx, name, func(_ context.Context, w *workspace) (err error) {
		f := p.forwarders.get(name)
		if f == nil {
			f = p.startForwarder(name, portforward.Plan{})
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		before := f.ports.Plan()
		if changed, err = change(f.ports); err == nil {
			if err = storeForwards(w.dir, f.ports.Plan()); err != nil {
				f.ports.Restore(before)
				_ = storeForwards(w.dir, before) // It may be in place all the same, if only the sync failed.
			}
		}
		if f.ports.Plan().Empty() {
			p.forwarders.take(name).end()
		}
		return err
	})
	return leadingTo(name, changed), err
}
