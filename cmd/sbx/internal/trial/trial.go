// Package trial is `sbx doctor --boot`: it puts a real guest through its paces on each driver.
package trial

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// Run tries each driver that a report says is there. The report is OK if there is one, and all of them work.
func Run(ctx context.Context, c *client.Client, host api.Diagnosis) (report api.Diagnosis, _ error) {
	held, release := context.WithCancel(ctx)
	defer release()
	lease, err := c.Lease(held)
	if err != nil {
		return report, err
	}
	for _, found := range host.Checks {
		// A cluster puts a node's name before each finding.
		_, driver, onNode := strings.Cut(found.Name, ": ")
		if onNode {
			found.Name = driver
		}
		tried := slices.ContainsFunc(report.Checks, func(c api.Check) bool { return c.Name == found.Name })
		if tried || !slices.Contains([]string{"firecracker", "qemu", "gvisor"}, found.Name) {
			continue
		}
		if found.Status == "ok" {
			t := trial{Client: c, name: "doctor-" + found.Name + "-" + strings.ToLower(rand.Text()[:6])}
			err := t.run(ctx, api.CreateRequest{Name: t.name, Driver: found.Name, Lease: lease})
			if ctx.Err() != nil {
				return report, context.Cause(ctx)
			}
			if found.Detail += ": " + strings.Join(t.times, ", "); err != nil {
				found.Status, found.Remedy = "fail", problem.From(err).Hint
			}
		}
		report.Checks = append(report.Checks, found)
	}
	has := func(status string) bool {
		return slices.ContainsFunc(report.Checks, func(c api.Check) bool { return c.Status == status })
	}
	report.OK = has("ok") && !has("fail")
	return report, nil
}

type trial struct {
	*client.Client
	name  string
	times []string
}

// run times each step until a command has finished in the guest. The file in memory shows that the processes' state came along.
func (t *trial) run(ctx context.Context, req api.CreateRequest) error {
	child := t.name + "-fork"
	defer func() {
		for _, name := range []string{child, t.name} {
			_ = t.Remove(context.WithoutCancel(ctx), name, api.RemoveRequest{Force: true}) // It may never have been made.
		}
	}()
	const mark, marked = "echo >/dev/shm/mark", "test -e /dev/shm/mark"
	for _, step := range []struct {
		name  string
		timed bool
		do    func() error
	}{
		// The first create may build the template, and later ones restore a guest that has booted already.
		{"create", false, func() error { return errorOf(t.Create(ctx, req)) }},
		{"stop", false, func() error { return errorOf(t.Stop(ctx, t.name)) }},
		{"boot", true, func() error { return t.sh(ctx, t.name, mark) }},
		{"fork", true, func() error {
			if _, err := t.Fork(ctx, t.name, api.ForkRequest{Name: child}); err != nil {
				return err
			}
			return t.sh(ctx, child, marked)
		}},
		{"pause", true, func() error { return errorOf(t.Pause(ctx, t.name)) }},
		{"resume", true, func() error { return t.sh(ctx, t.name, marked) }},
	} {
		began := time.Now()
		if err := step.do(); err != nil {
			t.times = append(t.times, fmt.Sprintf("%s failed: %v", step.name, err))
			return err
		}
		if step.timed {
			t.times = append(t.times, fmt.Sprintf("%s %d ms", step.name, time.Since(began).Milliseconds()))
		}
	}
	return nil
}

func errorOf(_ api.Workspace, err error) error { return err }

func (t *trial) sh(ctx context.Context, name, script string) error {
	exit, err := t.Run(ctx, name, api.ExecRequest{Argv: []string{"sh", "-c", script}}, client.Streams{})
	if err == nil && exit.Code != 0 {
		err = errors.New("the guest does not have the memory that it had")
	}
	return err
}
