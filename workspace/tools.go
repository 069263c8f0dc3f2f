package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/pkg/api"
	"sbx/templates"
)

const (
	// autoTools stands for the tools that the first repository asks for.
	autoTools = "auto"
	maxTools  = 24
)

func checkTools(req api.CreateRequest) error {
	if req.Repo == "" && req.From == "" && slices.Contains(req.Tools, autoTools) {
		return problem.New(problem.Invalid, "--tool auto needs a repository to read").Next("add --repo, or name the tools")
	}
	_, err := parseTools(req.Tools)
	return err
}

// parseTools passes over [autoTools].
func parseTools(names []string) (tools []templates.Tool, err error) {
	if len(names) > maxTools {
		return nil, tooManyTools(len(names))
	}
	for _, name := range names {
		tool, err := templates.ParseTool(name)
		if err != nil {
			return nil, err
		}
		if tool.Name != autoTools && !slices.Contains(tools, tool) {
			tools = append(tools, tool)
		}
	}
	return tools, nil
}

func tooManyTools(n int) error {
	return problem.New(problem.Invalid, "%d tools are too many", n).Next("name at most %d with --tool, or build a template", maxTools)
}

// addLayers gives a recipe, whose image has been chosen, one that also has the user's packages and the tools.
func (c *creation) addLayers(ctx context.Context, w *workspace, in *recipe) error {
	tools, err := c.chooseTools(ctx, in.req, in.repos.first())
	if err != nil {
		return err
	}
	img := c.addPersonalPackages(ctx, w, *in)
	config := img.Config
	if in.plan.Image != nil {
		config = in.plan.Config
	}
	if len(tools) > 0 {
		// As with a built-in template, no workspace's rules apply: a layer is everyone's, and nothing of the image runs.
		if img, config, err = c.images.builder(api.CreateRequest{}, nil).AddTools(ctx, img, config, tools); err != nil {
			return err
		}
	}
	if in.base.Image = img; in.plan.Image != nil {
		in.plan.Image, in.plan.Config = img, config
	}
	return context.Cause(ctx)
}

// chooseTools gives those that are named, then the repository's, then the personal ones. A name counts only where it first comes.
func (c *creation) chooseTools(ctx context.Context, req api.CreateRequest, repo *gitsync.Checkout) ([]templates.Tool, error) {
	tools, err := parseTools(req.Tools)
	if err != nil {
		return nil, err
	}
	var personal []string
	if req.Personal != nil {
		personal = req.Personal.Tools
	}
	isTaken := func(t templates.Tool) bool {
		return slices.ContainsFunc(tools, func(taken templates.Tool) bool { return taken.Name == t.Name })
	}
	switch auto := slices.Contains(req.Tools, autoTools); {
	case repo != nil && (auto || slices.Contains(personal, autoTools)):
		found, complaints := templates.DetectTools(repo.FS())
		for i := range found {
			found[i].Optional = !auto // as all that is personal
		}
		for _, complaint := range complaints {
			progress.Notice(ctx, "--tool auto passes over something in %s", complaint)
		}
		if len(found) == 0 {
			progress.Notice(ctx, "--tool auto finds no version file in %s", repo.Name)
		} else if found = slices.DeleteFunc(found, isTaken); len(found) > 0 {
			progress.Notice(ctx, "--tool auto adds %s", describeTools(found))
		}
		if tools = append(tools, found...); len(tools) > maxTools {
			return nil, tooManyTools(len(tools))
		}
	case repo != nil && len(tools) == 0 && req.Lease == "":
		c.suggestTools(ctx, repo)
	}
	own, err := parseTools(personal)
	for _, tool := range slices.DeleteFunc(own, isTaken) {
		tool.Optional = true
		tools = append(tools, tool)
	}
	return tools, err
}

// suggestTools says once for each repository what --tool auto would add.
func (c *creation) suggestTools(ctx context.Context, repo *gitsync.Checkout) {
	mark := filepath.Join(c.home.Told(), fmt.Sprintf("tools-%.8x", sha256.Sum256([]byte(repo.Origin))))
	if _, err := os.Stat(mark); err == nil || progress.Unseen(ctx) {
		return
	}
	found, _ := templates.DetectTools(repo.FS())
	if len(found) == 0 || os.MkdirAll(c.home.Told(), 0o700) == nil && errors.Is(os.Mkdir(mark, 0o700), fs.ErrExist) {
		return
	}
	progress.Notice(ctx, "--tool auto would add %s (said once for %s)", describeTools(found), repo.Name)
}

func describeTools(tools []templates.Tool) string {
	var parts []string
	for _, tool := range tools {
		parts = append(parts, fmt.Sprintf("%s from %s", tool, tool.File))
	}
	return fmt.Sprintf("%.600s", strings.Join(parts, ", "))
}
