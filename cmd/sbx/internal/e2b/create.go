package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	// namePrefix begins the name of all that this API makes.
	namePrefix = "e2b-"
	// label tells a person what a workspace is for. Its value is the template.
	label = "sbx.e2b"

	maxMetadata = 64 * units.KiB
	maxForks    = 100
)

type createRequest struct {
	TemplateID string
	Timeout    *int64
	size
	AutoPause              bool
	AutoPauseMemory        *bool
	AutoResume             struct{ Enabled bool }
	PausedRetentionSeconds *int64
	Internet               *bool `json:"allow_internet_access"`
	Network                network
	Metadata, EnvVars      map[string]string
	VolumeMounts           []volumeMount
	IAM                    struct{ Tokens map[string]json.RawMessage }
	// Secure changes nothing, as every sandbox has a token. The SDK itself acts on MCP, with a command.
	Secure bool
	MCP    json.RawMessage
}

// A size has 0 for what is left to the default.
type size struct {
	CPUCount int   `json:"cpuCount"`
	MemoryMB int32 `json:"memoryMB"`
}

func (z size) memoryBytes() int64 { return int64(z.MemoryMB) * units.MiB }

func (req createRequest) record() (r record, err error) {
	r = record{
		Metadata: req.Metadata, Network: req.Network, Internet: req.Internet,
		OnTimeout: api.ExpireDiscard, AutoResume: req.AutoResume.Enabled, Retention: req.PausedRetentionSeconds,
	}
	if req.AutoPause {
		if r.OnTimeout = api.ExpirePause; req.AutoPauseMemory != nil && !*req.AutoPauseMemory {
			r.OnTimeout = api.ExpireStop
		}
	}
	switch {
	case len(req.IAM.Tokens) > 0:
		return r, unsupported("workload identity (iam)")
	case r.AutoResume && r.OnTimeout == api.ExpireStop:
		return r, invalid("a sandbox that is paused without its memory cannot resume by itself").Next("leave out auto-resume")
	}
	for name, value := range req.EnvVars {
		if strings.Contains(value, secretOpening) {
			return r, unsupported("a secret in the variable " + name).Next("name it in a header of the network's rules, which say where it may go")
		}
	}
	r.Timeout, err = timeoutOf(req.Timeout)
	return r, cmp.Or(err, checkRetention(r.Retention), checkMetadata(r.Metadata))
}

func checkMetadata(metadata map[string]string) error {
	var total int64
	for key, value := range metadata {
		total += int64(len(key) + len(value))
	}
	if total > maxMetadata {
		return invalid("the metadata is larger than %s", units.FormatSize(maxMetadata))
	}
	return nil
}

// labels shows in sbx what of the metadata a label can hold. sbx's own keys decide who may use a workspace, so they are left out.
func (r record) labels() map[string]string {
	labels := map[string]string{label: r.Alias}
	for _, key := range slices.Sorted(maps.Keys(r.Metadata)) {
		value := r.Metadata[key]
		plain := key != "" && len(key) <= 128 && len(value) <= 256 && !strings.ContainsAny(key, "= ") && !strings.ContainsFunc(key+value, unicode.IsControl)
		if plain && !strings.HasPrefix(key, "sbx.") && len(labels) < 32 {
			labels[key] = value
		}
	}
	return labels
}

// firstTimers always end in deletion, so that a workspace whose daemon died before it became a sandbox does not stay.
func firstTimers(seconds int64) api.Timers {
	timers := expiry(seconds, api.ExpireDiscard).Timers
	timers.IdleMS, timers.Warn = new(int64(0)), new(false)
	return timers
}

func (s *Server) create(c *call) error {
	var asked createRequest
	if err := c.decode(&asked); err != nil {
		return err
	}
	r, err := asked.record()
	if err != nil {
		return err
	}
	from, err := s.originOf(c, cmp.Or(asked.TemplateID, baseAlias))
	if err != nil {
		return err
	}
	r.TemplateID, r.Alias = from.id, from.alias
	req := s.requestFor(from.build, asked.size)
	req.Name, req.Env, req.Labels, req.Timers = s.site.name(randomHex(5)), asked.EnvVars, r.labels(), firstTimers(r.Timeout)
	if req.Containment, err = s.containment(r); err != nil {
		return err
	}
	if err := s.prepare(c.ctx, req.Template); err != nil {
		return err
	}
	mounts, release, err := s.claimVolumes(c.ctx, asked.VolumeMounts)
	if err != nil {
		return err
	}
	defer release()
	req.Volumes = mounts

	ctx, key := c.ctx, c.Header.Get(sessionproto.KeyHeader)
	if key != "" {
		// A repeat must be the same request. It waits, so that neither undoes what the other has answered.
		req.Name = s.site.name(s.Keys.derive("name", c.key, key)[:10])
		ctx = client.WithIdempotencyKey(ctx, s.Keys.derive("repeat", c.key, key))
		done, err := s.turns.take(ctx, "name/"+req.Name)
		if err != nil {
			return err
		}
		defer done()
	}
	w, err := s.Client.Create(ctx, req)
	if err != nil {
		return err
	}
	if key != "" {
		if now, err := s.Client.Get(c.ctx, w.Name); failedWith(err, problem.NotFound) || err == nil && now.ID != w.ID {
			return problem.New(problem.Conflict, "the sandbox that this idempotency key made is gone").Next("use a new key")
		}
		if box, err := s.find(c.ctx, s.idOf(w)); err == nil {
			return c.reply(http.StatusCreated, s.access(box))
		}
	}
	boxes, err := s.adopt(c.ctx, r, w)
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, s.access(boxes[0]))
}

// requestFor lays a size over that of a build, and that over the defaults.
func (s *Server) requestFor(b build, z size) api.CreateRequest {
	if b.Snapshot != "" {
		return api.CreateRequest{From: b.Snapshot, OwnPolicy: true, Isolation: s.Defaults.Isolation, CPUs: z.CPUCount, MemoryBytes: z.memoryBytes()}
	}
	req := s.Defaults
	req.Template = b.Template
	req.CPUs, req.MemoryBytes = cmp.Or(z.CPUCount, b.CPUCount, req.CPUs), cmp.Or(z.memoryBytes(), b.memoryBytes(), req.MemoryBytes)
	req.DiskBytes = cmp.Or(b.DiskBytes, req.DiskBytes)
	return req
}

// adopt makes sandboxes like r of new workspaces, or else removes them all: nobody would learn their IDs.
func (s *Server) adopt(ctx context.Context, r record, made ...api.Workspace) (boxes []sandbox, err error) {
	for _, w := range made {
		r.ID, r.Name = s.idOf(w), w.Name
		if err = s.sandboxes.put(r.ID, r); err == nil && r.OnTimeout != api.ExpireDiscard {
			w, err = s.Client.SetTimers(ctx, w.Name, expiry(r.Timeout, r.OnTimeout))
		}
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			break
		}
		boxes = append(boxes, sandbox{r, w})
	}
	if err == nil {
		return boxes, nil
	}
	for _, w := range made {
		err = errors.Join(err, s.discard(s.ctx, w))
	}
	return nil, err
}

func (s *Server) fork(c *call) error {
	var asked struct {
		Timeout *int64
		Count   *int
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	timeout, err := timeoutOf(asked.Timeout)
	if err != nil {
		return err
	}
	req := api.ForkRequest{Name: s.site.name(randomHex(5)), Timers: firstTimers(timeout)}
	if asked.Count != nil {
		if req.Count = *asked.Count; req.Count < 1 || req.Count > maxForks {
			return invalid("cannot make %d forks at once", req.Count).Next("choose a count from 1 to %d", maxForks)
		}
	}
	return s.inTurn(c.ctx, c.PathValue("id"), func(parent sandbox) error {
		made, err := s.Client.Fork(c.ctx, parent.Name, req)
		if err != nil {
			return err
		}
		parent.Timeout = timeout
		boxes, err := s.adopt(c.ctx, parent.record, made...)
		if err != nil {
			return err
		}
		var results []object
		for _, box := range boxes {
			results = append(results, object{"sandbox": s.access(box)})
		}
		return c.reply(http.StatusCreated, results)
	})
}
