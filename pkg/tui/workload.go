package tui

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"sbx/internal/base/jobtext"
	"sbx/pkg/api"
)

type itemKind string

const (
	sessionItem itemKind = "session"
	jobItem     itemKind = "job"
	serviceItem itemKind = "service"
	forwardItem itemKind = "forward"
)

var itemKinds = []itemKind{sessionItem, jobItem, serviceItem, forwardItem}

type itemID struct {
	kind itemKind
	name string
}

// An item is something that sbx keeps going in or for a workspace.
type item struct {
	itemID
	process int // the ID of a session or a job
	state   cell
	about   string
	// brief stands for it in the pane.
	brief string
	ended bool
}

// items gives a workspace's items by kind. Those of a paused one are as they were last seen.
func (w world) items(name string) (all []item) {
	workspace := w.workspaces[name]
	if workspace == nil {
		return nil
	}
	load := cmp.Or(w.workloads[name], &api.Workload{})
	for _, p := range load.Processes {
		all = append(all, processItem(p))
	}
	for _, service := range workspace.Services {
		s := api.Service{Name: service}
		if at := slices.IndexFunc(load.Services, func(s api.Service) bool { return s.Name == service }); at >= 0 {
			s = load.Services[at]
		}
		all = append(all, serviceAsItem(s))
	}
	for i, it := range all {
		if workspace.State != api.Running && !it.ended {
			all[i].state = cell{string(workspace.State), stateInk(string(workspace.State))}
		}
		if it.kind == serviceItem || it.ended {
			all[i].brief = strings.TrimSpace(it.brief + " " + all[i].state.text)
		}
	}
	for _, f := range w.forwards {
		if f.Workspace == name {
			all = append(all, forwardAsItem(f))
		}
	}
	// What has ended comes last, so that it does not crowd out what runs.
	rank := func(it item) int {
		if it.ended {
			return 2*slices.Index(itemKinds, it.kind) + 1
		}
		return 2 * slices.Index(itemKinds, it.kind)
	}
	slices.SortStableFunc(all, func(a, b item) int { return rank(a) - rank(b) })
	return all
}

func processItem(p api.Process) item {
	it := item{itemID: itemID{jobItem, strconv.Itoa(p.ID)}, process: p.ID, state: cell{jobtext.State(p), green}, about: jobtext.Command(p), ended: p.Exit != nil}
	it.brief = it.name + " " + strings.TrimSpace(fit(it.about, 24, false))
	if p.Session != "" {
		it.itemID = itemID{sessionItem, p.Session}
		it.brief = p.Session + " (" + strings.TrimSpace(fit(it.about, 24, false)) + ")"
	}
	switch {
	case it.ended && p.Exit.Code != 0:
		it.state.ink = red
	case it.ended:
		it.state.ink = faint
	case p.Session != "" && p.Clients == 0:
		it.state.ink = plain
	}
	return it
}

func serviceAsItem(s api.Service) item {
	var ports []string
	for _, p := range s.Ports {
		ports = append(ports, fmt.Sprint(p.Published, ":", p.Target))
	}
	it := item{itemID: itemID{serviceItem, s.Name}, state: cell{string(s.State), yellow}, about: list(s.Problem, s.Image, strings.Join(ports, " ")), brief: s.Name}
	if s.State == api.ServiceRunning && s.Health != "" {
		it.state.text = string(s.Health)
	} else if s.State == api.ServiceExited && s.Exit != nil {
		it.state.text = fmt.Sprintf("exited(%d)", s.Exit.Code)
	}
	switch {
	case s.Problem != "", s.Exit != nil && s.Exit.Code != 0 && s.State != api.ServiceStopped:
		it.state.ink = red
	case s.State == api.ServiceRunning && s.Health != api.HealthStarting:
		it.state.ink = green
	case s.State == api.ServiceExited, s.State == api.ServiceStopped:
		it.state.ink = faint
	}
	return it
}

func forwardAsItem(f api.Forward) item {
	if f.Port == 0 {
		return item{itemID: itemID{forwardItem, "auto"}, state: cell{"waiting", faint}, about: "follows what listens in the guest", brief: "auto"}
	}
	route := fmt.Sprint(f.Address, " → ", f.Port)
	it := item{itemID: itemID{forwardItem, strconv.Itoa(f.LocalPort)}, state: cell{"listening", green}, about: list(route, f.Problem), brief: route}
	if f.Auto {
		it.about = list(it.about, "auto")
	}
	if f.Problem != "" {
		it.state, it.brief = cell{"failed", red}, route+" failed"
	}
	return it
}

// itemFacts gives a line for each kind that there are items of.
func itemFacts(all []item) (facts []fact) {
	for _, kind := range itemKinds {
		var briefs []string
		for _, it := range all {
			if it.kind == kind {
				briefs = append(briefs, it.brief)
			}
		}
		if len(briefs) > 0 {
			facts = append(facts, fact{string(kind) + "s", list(briefs...)})
		}
	}
	return facts
}
