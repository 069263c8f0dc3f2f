package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"sbx/cmd/sbx/internal/config"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/templates"
)

// applyTools takes --tool, or else the setting. "none" is how the flag or the variable turns that off.
func applyTools(req *api.CreateRequest, flags *pflag.FlagSet, settings config.Config) error {
	tools, source := flags.Lookup(config.Tool).Value.(pflag.SliceValue).GetSlice(), "--"+config.Tool
	switch given := flags.Changed(config.Tool); {
	case given && req.Rescue != "":
		return problem.New(problem.Invalid, "--rescue cannot be used with --tool").Next("leave one out")
	case !given && req.From == "" && req.Rescue == "":
		var setting string
		setting, source = settings.Lookup(config.Tool)
		// The setting is for every create, and some have no repository to read.
		tools = slices.DeleteFunc(strings.Fields(setting), func(tool string) bool { return tool == "auto" && req.Repo == "" })
	}
	req.Tools = slices.DeleteFunc(tools, func(tool string) bool { return tool == "none" })
	for _, tool := range req.Tools {
		if _, err := templates.ParseTool(tool); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
	}
	return nil
}
