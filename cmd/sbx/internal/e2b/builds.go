package e2b

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// usualDisk is that of a workspace, unless the settings say otherwise. A build's steps may fill half.
const usualDisk = 20 * units.GiB

// A runningBuild is one that this daemon is carrying out.
type runningBuild struct {
	log    buildLog
	cancel func()
}

func newBuild(tags ...string) build {
	// The SDKs read it as a UUID.
	id := randomHex(16)
	id = fmt.Sprintf("%s-%s-4%s-8%s-%s", id[:8], id[8:12], id[13:16], id[17:20], id[20:])
	return build{ID: id, Status: waiting, Tags: tags, CreatedAt: time.Now().UTC()}
}

// ownName is what sbx calls the result of a build of that template.
func (b build) ownName(name string) string {
	return namePrefix + strings.TrimPrefix(name[:min(len(name), 40)]+"-", "-") + b.ID[:8]
}

// nameToBuild keeps a key from putting its own work in place of a template that others rely on.
func (s *Server) nameToBuild(ctx context.Context, text string) (name, tag string, err error) {
	if name, tag, err = splitName(text); err != nil {
		return "", "", err
	}
	if _, missing := s.findTemplate(name); missing == nil {
		return name, tag, nil
	}
	if _, err = s.ownTemplate(ctx, name); err == nil {
		return "", "", problem.New(problem.Exists, "%s is a template of sbx itself", name).Next("choose another name")
	} else if !failedWith(err, problem.NotFound) {
		return "", "", err
	}
	return name, tag, nil
}

func (s *Server) requestBuild(c *call) error {
	var asked struct {
		Name, Alias string
		Tags        []string
		size
		MinFreeDiskMB int32
		// Any sandbox may be given any size that the host has.
		MaxCPUCount, MaxMemoryMB int
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	name, first, err := s.nameToBuild(c.ctx, cmp.Or(asked.Name, asked.Alias))
	if err != nil {
		return err
	}
	if first != "" || len(asked.Tags) == 0 {
		asked.Tags = slices.Insert(asked.Tags, 0, cmp.Or(first, defaultTag))
	}
	tags, err := cleanTags(asked.Tags)
	if err != nil {
		return err
	}
	b := newBuild(tags...)
	b.size = asked.size
	if disk, free := cmp.Or(s.Defaults.DiskBytes, usualDisk), int64(asked.MinFreeDiskMB)*units.MiB; free > disk/2 {
		b.DiskBytes = disk/2 + free
	}
	t, err := s.editTemplate(name, true, func(t *template) error {
		b.Template = b.ownName(t.Name)
		t.put(b)
		return nil
	})
	if err != nil {
		return err
	}
	return c.reply(http.StatusAccepted, object{"templateID": t.ID, "buildID": b.ID, "public": false, "names": t.names(), "aliases": t.names(), "tags": tags})
}

func noBuild(id string) error {
	return problem.New(problem.NotFound, "the build %.80q was not found", id)
}

func (s *Server) startBuild(c *call) error {
	var r recipe
	if err := c.decode(&r); err != nil {
		return err
	}
	from, err := s.startOf(c.ctx, r)
	if err != nil {
		return err
	}
	file, err := r.translate(from)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(s.ctx)
	running := &runningBuild{cancel: cancel}
	var b build
	t, err := s.editTemplate(c.PathValue("id"), false, func(t *template) error {
		var found bool
		if b, found = t.build(c.PathValue("build")); !found {
			return noBuild(c.PathValue("build"))
		} else if b.Status != waiting {
			return problem.New(problem.Conflict, "the build %s has been started already", b.ID).Next("request another")
		}
		b.Status, b.User = building, file.user
		t.put(b)
		s.running.Store(b.ID, running)
		return nil
	})
	if err != nil {
		cancel()
		s.running.CompareAndDelete(b.ID, running)
		return err
	}
	done := s.Busy()
	s.background.Go(func() {
		defer done()
		defer cancel()
		defer s.running.Delete(b.ID)
		b.Reason = s.carryOut(ctx, &b, r, file, &running.log)
		s.finish(t.ID, b, &running.log)
	})
	return c.reply(http.StatusAccepted, nil)
}

// carryOut gives nil for success. It also starts the result once, which is the test of its start and ready commands.
func (s *Server) carryOut(ctx context.Context, b *build, r recipe, file *dockerfile, log *buildLog) *reason {
	dir := filepath.Join(s.Dir.Contexts(), b.ID)
	defer os.RemoveAll(dir)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return &reason{Message: explain(err)}
	}
	room := maxUnpacked
	for i, step := range r.Steps {
		if step.Type != "COPY" {
			continue
		}
		if err := s.unpack(ctx, step.FilesHash, filepath.Join(dir, stepName(i)), &room); err != nil {
			return &reason{explain(err), stepName(i)}
		}
	}
	c := s.Client.WithProgress(func(p api.Progress) { log.report(p, file) })
	guest := s.requestFor(*b, size{})
	if _, err := c.BuildTemplate(ctx, api.BuildRequest{
		Name: b.Template, Context: dir, Dockerfile: strings.Join(file.lines, "\n"), DockerfileName: dockerfileName, Args: file.args, Untrusted: !s.HostRegistries,
		NoCache: r.Force, Start: r.StartCmd, Ready: r.ReadyCmd,
		Driver: guest.Driver, Isolation: guest.Isolation, CPUs: guest.CPUs, MemoryBytes: guest.MemoryBytes, DiskBytes: guest.DiskBytes,
	}); err != nil {
		failure := sessionproto.Problem(err)
		if strings.Contains(failure.Hint, "--trust") {
			failure.Hint = "use a registry on another machine, or ask the server's owner for the setting e2b-host-registries"
		}
		return file.blame(failure)
	}
	w, err := s.try(ctx, c, *b)
	if err != nil {
		return &reason{explain(err), lastStep}
	}
	b.size, b.DiskBytes = size{w.CPUs, int32(w.MemoryBytes / units.MiB)}, w.DiskBytes
	return nil
}

func (s *Server) finish(id string, b build, log *buildLog) {
	if b.Reason != nil && s.ctx.Err() != nil {
		b.Reason = interrupted()
	}
	if b.Status, b.FinishedAt = ready, time.Now().UTC(); b.Reason != nil {
		b.Status = failed
		log.add("error", b.Reason.Message)
		_ = s.removeBuild(b) // it goes with its template otherwise
	} else {
		log.add("info", "The template is ready")
	}
	if err := log.save(s.logPath(b.ID)); err != nil {
		s.Log.Warn("could not keep the log of a build", "error", err)
	}
	_, err := s.editTemplate(id, false, func(t *template) error {
		t.put(b)
		return nil
	})
	if failedWith(err, problem.NotFound) {
		err = s.removeBuild(b) // its template was deleted meanwhile
	}
	if err != nil {
		s.Log.Error("could not record the end of a build", "error", err)
	}
}

func interrupted() *reason {
	return &reason{Message: "the build was cut short, because the daemon of sbx was stopped or its disk is full; next: build again, which takes the finished steps from the cache"}
}

func (s *Server) failInterruptedBuilds() {
	for _, t := range s.templates.all() {
		for _, b := range t.Builds {
			if b.Status == building {
				b.Status, b.Reason, b.FinishedAt = failed, interrupted(), time.Now().UTC()
				_, _ = s.editTemplate(t.ID, false, func(t *template) error { t.put(b); return nil }) // its status is told rightly all the same
			}
		}
	}
}

func (s *Server) buildStatus(c *call) error {
	offset, badOffset := c.number("logsOffset", 0, math.MaxInt32)
	limit, badLimit := c.number("limit", 1000, math.MaxInt32)
	// It runs until after its end is recorded, so this is looked at first.
	running, isRunning := s.running.Load(c.PathValue("build"))
	t, err := s.findTemplate(c.PathValue("id"))
	if err := cmp.Or(badOffset, badLimit, err); err != nil {
		return err
	}
	b, found := t.build(c.PathValue("build"))
	if !found {
		return noBuild(c.PathValue("build"))
	}
	var entries []logEntry
	if isRunning {
		entries = running.(*runningBuild).log.all()
	} else if entries = readLog(s.logPath(b.ID)); b.Status == building {
		if _, justBegun := s.running.Load(b.ID); !justBegun {
			b.Status, b.Reason = failed, interrupted()
		}
	}
	entries = entries[min(int(offset), len(entries)):]
	entries = append([]logEntry{}, entries[:min(int(limit), len(entries))]...)
	lines := []string{}
	for _, e := range entries {
		lines = append(lines, e.Message)
	}
	o := object{"templateID": t.ID, "buildID": b.ID, "status": b.Status, "logEntries": entries, "logs": lines}
	if b.Reason != nil {
		o["reason"] = b.Reason
	}
	return c.reply(http.StatusOK, o)
}
