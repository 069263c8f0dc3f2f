package e2b

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"sbx/cmd/sbx/internal/e2b/envd"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
)

const (
	// E2B's base has another user than sbx's own.
	baseAlias, baseTemplate = "base", "e2b-base"
	defaultTag              = "default"
	maxName                 = 100
)

// The states of a build.
const (
	waiting  = "waiting"
	building = "building"
	ready    = "ready"
	failed   = "error"
)

// A template is a name for a series of builds. As in E2B, a snapshot is a build too.
type template struct {
	ID        string         `json:"id"`
	Name      string         `json:"name,omitempty"`
	CreatedAt time.Time      `json:"created_at"`
	Builds    []build        `json:"builds"`
	Tags      map[string]tag `json:"tags"`
}

type tag struct {
	Build string    `json:"build"`
	At    time.Time `json:"at"`
}

// A build is one of sbx's templates, or one of its snapshots.
type build struct {
	ID       string `json:"id"`
	Status   string `json:"status"`
	Template string `json:"template,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	// Sandbox is the ID of what a snapshot was taken of.
	Sandbox string `json:"sandbox,omitempty"`
	size
	DiskBytes int64 `json:"disk_bytes,omitempty"`
	// User is who its steps ended as.
	User string `json:"user,omitempty"`
	// Tags are moved to it once it is ready.
	Tags       []string  `json:"tags"`
	Reason     *reason   `json:"reason,omitempty"`
	CreatedAt  time.Time `json:"created_at"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
}

// A reason is why a build failed. Step is "base", "finalize" or a number from 1.
type reason struct {
	Message string `json:"message"`
	Step    string `json:"step,omitempty"`
}

func isName(text string, longest int) bool {
	return text != "" && len(text) <= longest && !strings.ContainsAny(text[:1], "._-") && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789._-") == ""
}

// splitName reads [TEAM/]NAME[:TAG]. There is only one team.
func splitName(text string) (name, tag string, _ error) {
	name, tag, tagged := strings.Cut(strings.ToLower(text), ":")
	if name = name[strings.LastIndexByte(name, '/')+1:]; !isName(name, maxName) || tagged && !isName(tag, maxName) {
		return "", "", invalid("%.220q cannot name a template", text).Next("write NAME or NAME:TAG, each with up to %d letters, digits, dots, hyphens and underscores", maxName)
	}
	return name, tag, nil
}

func noTemplate(name string) *problem.Error {
	return problem.New(problem.NotFound, "the template %.220q was not found", name).Next("build it with the SDK or with `sbx template build`; `sbx template ls` lists those of sbx")
}

func (s *Server) findTemplate(text string) (template, error) {
	name, _, err := splitName(text)
	t, found := s.templates.find(func(t template) bool { return t.ID == name || t.Name == name })
	if err != nil || !found {
		return t, noTemplate(text)
	}
	return t, nil
}

// build takes a tag or the ID of a build.
func (t template) build(which string) (build, bool) {
	id := cmp.Or(t.Tags[which].Build, which)
	at := slices.IndexFunc(t.Builds, func(b build) bool { return b.ID == id })
	if at < 0 {
		return build{}, false
	}
	return t.Builds[at], true
}

func (t template) names() []string {
	if t.Name == "" {
		return []string{}
	}
	return []string{t.Name}
}

func (t template) latest() build { return t.Builds[len(t.Builds)-1] }

// put adds a build or replaces it, and gives it its tags if it is ready.
func (t *template) put(b build) {
	if at := slices.IndexFunc(t.Builds, func(other build) bool { return other.ID == b.ID }); at >= 0 {
		t.Builds[at] = b
	} else {
		t.Builds = append(t.Builds, b)
	}
	for _, name := range b.Tags {
		if b.Status == ready {
			t.Tags[name] = tag{b.ID, b.FinishedAt}
		}
	}
}

// editTemplate stores what edit makes of a copy. With orNew, a name that is not in use gets a new template.
func (s *Server) editTemplate(name string, orNew bool, edit func(*template) error) (template, error) {
	release, _ := s.turns.take(context.Background(), "templates/")
	defer release()
	t, err := s.findTemplate(name)
	if err != nil && !orNew {
		return t, err
	} else if err != nil {
		t = template{ID: s.site.mark() + randomHex(10), Name: name, CreatedAt: time.Now().UTC(), Tags: map[string]tag{}}
	}
	t.Builds, t.Tags = slices.Clone(t.Builds), maps.Clone(t.Tags)
	if err := edit(&t); err != nil {
		return t, err
	}
	return t, s.templates.put(t.ID, t)
}

// An origin is what a sandbox or a build starts from.
type origin struct {
	id, alias string
	build     build
}

// resolve takes any name that this API has not built for that of one of sbx's own templates.
func (s *Server) resolve(text string) (origin, error) {
	name, tag, err := splitName(text)
	if err != nil {
		return origin{}, err
	}
	tag = cmp.Or(tag, defaultTag)
	t, missing := s.findTemplate(name)
	b, found := t.build(tag)
	switch {
	case missing != nil && tag != defaultTag:
		return origin{}, noTemplate(text)
	case missing != nil && name == baseAlias:
		return origin{name, name, build{Template: baseTemplate}}, nil
	case missing != nil:
		return origin{name, name, build{Template: name}}, nil
	case !found || b.Status != ready:
		return origin{}, noTemplate(text).Next("no build that is ready has the tag %s", tag)
	}
	return origin{t.ID, cmp.Or(t.Name, t.ID), b}, nil
}

// ownTemplate finds one of sbx's own templates, under the name that it has in this API.
func (s *Server) ownTemplate(ctx context.Context, name string) (api.Template, error) {
	all, err := s.Client.Templates(ctx)
	if err != nil {
		return api.Template{}, err
	}
	for _, t := range all {
		if t.Kind != "image" && (t.Name == name && name != baseAlias || t.Name == baseTemplate && name == baseAlias) {
			return t, nil
		}
	}
	return api.Template{}, noTemplate(name)
}

func (s *Server) templatePart(c *call) error {
	name, part := c.PathValue("id"), c.PathValue("part")
	if name == "aliases" {
		return s.getAlias(c, part)
	}
	if part != "tags" && part != "builds" {
		return unsupportedCall(c)
	}
	t, err := s.findTemplate(name)
	if err != nil {
		return err
	}
	if part == "tags" {
		return listTags(c, t)
	}
	statuses, tags := c.queryList("statuses"), c.queryList("tags")
	builds := slices.DeleteFunc(slices.Clone(t.Builds), func(b build) bool {
		return len(statuses) > 0 && !slices.Contains(statuses, b.Status) ||
			len(tags) > 0 && !slices.ContainsFunc(tags, func(name string) bool { return t.Tags[name].Build == b.ID })
	})
	return replyPage(c, builds, func(b build) string { return position(b.CreatedAt, b.ID) }, t.describeBuild)
}

func (s *Server) getAlias(c *call, text string) error {
	from, err := s.resolve(text)
	if t, missing := s.findTemplate(text); missing == nil && !strings.Contains(text, ":") {
		from.id, err = t.ID, nil
	} else if err == nil && from.build.ID == "" {
		_, err = s.ownTemplate(c.ctx, from.alias)
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, object{"templateID": from.id, "public": false})
}

func (t template) describeBuild(b build) object {
	tags := []string{}
	for _, name := range slices.Sorted(maps.Keys(t.Tags)) {
		if t.Tags[name].Build == b.ID {
			tags = append(tags, name)
		}
	}
	o := object{
		"buildID": b.ID, "status": b.Status, "tags": tags, "createdAt": b.CreatedAt, "updatedAt": cmp.Or(b.FinishedAt, b.CreatedAt),
		"cpuCount": b.CPUCount, "memoryMB": b.MemoryMB, "diskSizeMB": b.DiskBytes / units.MiB, "envdVersion": envd.Version,
	}
	if !b.FinishedAt.IsZero() {
		o["finishedAt"] = b.FinishedAt
	}
	return o
}

// describe has the fields of both the forms that the SDKs read. Uses are not counted.
func (t template) describe() object {
	b, hasDefault := t.build(defaultTag)
	if !hasDefault {
		b = t.latest()
	}
	o := t.describeBuild(b)
	maps.Copy(o, object{
		"templateID": t.ID, "names": t.names(), "aliases": t.names(), "public": false, "isDefault": false, "createdAt": t.CreatedAt,
		"createdBy": nil, "lastSpawnedAt": nil, "spawnCount": 0, "buildCount": len(t.Builds), "buildStatus": b.Status,
	})
	if hasDefault {
		o["defaultBuild"] = t.describeBuild(b)
	}
	return o
}

func (s *Server) getTemplate(c *call) error {
	t, err := s.findTemplate(c.PathValue("id"))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, t.describe())
}

func templatePosition(t template) string { return position(t.CreatedAt, t.ID) }

func (s *Server) listTemplates(c *call) error {
	built := slices.DeleteFunc(s.templates.all(), func(t template) bool { return t.latest().Snapshot != "" })
	return replyPage(c, built, templatePosition, template.describe)
}

// deleteTemplate takes all its builds, whatever tag is named. The sandboxes that were made from them stay.
func (s *Server) deleteTemplate(c *call) error {
	release, err := s.turns.take(c.ctx, "templates/")
	if err != nil {
		return err
	}
	defer release()
	t, err := s.findTemplate(c.PathValue("id"))
	if err != nil {
		return err
	}
	for _, b := range t.Builds {
		if running, ok := s.running.Load(b.ID); ok {
			running.(*runningBuild).cancel()
		}
		err = errors.Join(err, s.removeBuild(b))
	}
	if err == nil {
		err = s.templates.remove(t.ID)
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusNoContent, nil)
}

func (s *Server) removeBuild(b build) (err error) {
	if b.Snapshot != "" {
		err = s.Client.RemoveSnapshot(s.ctx, b.Snapshot)
	} else {
		err = s.Client.RemoveTemplate(s.ctx, b.Template)
		s.prepared.Delete(b.Template)
	}
	if failedWith(err, problem.NotFound) {
		err = nil
	}
	return errors.Join(err, os.RemoveAll(s.logPath(b.ID)))
}
