package e2b

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

const maxTags = 1000

// cleanTags takes TAG or NAME:TAG.
func cleanTags(asked []string) (tags []string, _ error) {
	if len(asked) > maxTags {
		return nil, invalid("%d tags are too many", len(asked)).Next("use at most %d", maxTags)
	}
	for _, text := range asked {
		name, tag, both := strings.Cut(strings.ToLower(text), ":")
		if !both {
			tag = name
		}
		if name == "" || !isName(tag, maxName) {
			return nil, invalid("%.220q cannot be a tag", text).Next("use up to %d letters, digits, dots, hyphens and underscores", maxName)
		}
		if !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	return tags, nil
}

func listTags(c *call, t template) error {
	list := []object{}
	for _, name := range slices.Sorted(maps.Keys(t.Tags)) {
		list = append(list, object{"tag": name, "buildID": t.Tags[name].Build, "createdAt": t.Tags[name].At})
	}
	return c.reply(http.StatusOK, list)
}

func (s *Server) assignTags(c *call) error {
	var asked struct {
		Target string
		Tags   []string
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	name, which, badName := splitName(asked.Target)
	tags, badTags := cleanTags(asked.Tags)
	if err := cmp.Or(badName, badTags); err != nil {
		return err
	}
	var target build
	if _, err := s.editTemplate(name, false, func(t *template) error {
		if target, _ = t.build(cmp.Or(which, defaultTag)); target.Status != ready {
			return noTemplate(asked.Target).Next("no build that is ready has that tag")
		}
		for _, name := range tags {
			t.Tags[name] = tag{target.ID, time.Now().UTC()}
		}
		return nil
	}); err != nil {
		return err
	}
	return c.reply(http.StatusCreated, object{"buildID": target.ID, "tags": append([]string{}, tags...)})
}

func (s *Server) removeTags(c *call) error {
	var asked struct {
		Name string
		Tags []string
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	tags, err := cleanTags(asked.Tags)
	if err != nil {
		return err
	}
	if _, err := s.editTemplate(asked.Name, false, func(t *template) error {
		maps.DeleteFunc(t.Tags, func(name string, _ tag) bool { return slices.Contains(tags, name) })
		return nil
	}); err != nil {
		return err
	}
	return c.reply(http.StatusNoContent, nil)
}
