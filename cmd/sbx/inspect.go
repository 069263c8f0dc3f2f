package main

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"sbx/templates"
)

func (a *app) templateInspect() *cobra.Command {
	var asJSON, trust bool
	cmd := &cobra.Command{
		Use:   "inspect FILE|DIR",
		Short: "Show how a devcontainer.json is understood",
		Long: `Show how a devcontainer.json is understood, with its variables resolved and a warning for all that is not honoured.

Nothing is built, fetched or run, so what the image and the features add is not shown.`,
		Example: "  sbx template inspect .\n  sbx template inspect .devcontainer/go/devcontainer.json --trust --json",
		Args:    needs(0, "FILE|DIR"),
		RunE: action(func(_ context.Context, args []string) error {
			config, err := templates.OpenDevContainer(args[0], trust, localEnv())
			if err != nil {
				return err
			}
			properties := config.Properties()
			rows := propertyRows("", properties)
			for _, warning := range config.Warnings() {
				rows = append(rows, []string{"warning", warning})
			}
			properties["warnings"] = config.Warnings()
			return a.report(asJSON, properties, rows...)
		}),
	}
	cmd.Flags().BoolVar(&trust, "trust", false, "read it as `sbx create --trust` would, with this host's variables")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// propertyRows gives a row to each value that is not an object with members.
func propertyRows(prefix string, properties map[string]any) (rows [][]string) {
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		value := properties[name]
		if members, _ := value.(map[string]any); len(members) > 0 && prefix+name != "customizations" {
			rows = append(rows, propertyRows(prefix+name+".", members)...)
			continue
		}
		text, plain := value.(string)
		if !plain || text == "" {
			var encoded strings.Builder
			encoder := json.NewEncoder(&encoded)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(value) // it came from JSON
			text = strings.TrimSpace(encoded.String())
		}
		rows = append(rows, []string{prefix + name, text})
	}
	return rows
}
