// Package config reads the user's standing settings: SBX_* variables, and then the config file.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/BurntSushi/toml"

	"sbx/internal/base/problem"
	"sbx/internal/base/textfile"
	"sbx/internal/state/layout"
)

// Keys lists the settings. Each is also a flag of create, and as SBX_KEY a variable.
func Keys() []string {
	return []string{"driver", "isolation", "template", "cpus", "memory", "disk", "idle", "ttl", "on-expire", "checkpoint-every", "offload-after"}
}

// Config is the config file's contents.
type Config struct {
	path, text string
	values     map[string]string
	Personal   Personal
}

// Load reads the config file. There need not be one, unless $SBX_CONFIG names it.
func Load() (Config, error) {
	path, err := layout.FindConfig()
	if err != nil {
		return Config{}, nil // with no home directory there is no file
	}
	c := Config{path: path, values: map[string]string{}}
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) && os.Getenv("SBX_CONFIG") == "" {
		return c, nil
	}
	if err != nil {
		return c, fmt.Errorf("read the config file: %w", err)
	}
	c.text = text
	var values map[string]any
	if _, err := toml.Decode(text, &values); err != nil {
		return c, problem.New(problem.Invalid, "%s: %s", path, strings.TrimPrefix(err.Error(), "toml: ")).Next(`write each setting like memory = "4G"`)
	}
	for key, value := range values {
		if key == personalTable {
			continue
		}
		if key == Tool {
			tools, ok := textList(value)
			if !ok {
				return c, problem.New(problem.Invalid, "%s: %s must be a list of strings", path, key).Next(`write it like tool = ["python@3.14", "uv"]`)
			}
			c.values[key] = joinTools(tools)
			continue
		}
		if !slices.Contains(AllKeys(), key) {
			return c, problem.New(problem.Invalid, "%s: there is no setting named %q", path, key).Next("the settings are: %s, and the table [%s]", strings.Join(AllKeys(), ", "), personalTable)
		}
		switch value.(type) {
		case string, int64, bool:
			c.values[key] = fmt.Sprint(value)
		default:
			return c, problem.New(problem.Invalid, "%s: %s must be a string or a whole number", path, key).Next(`write each setting like memory = "4G"`)
		}
	}
	c.Personal, err = readPersonal(path, values[personalTable])
	return c, err
}

// joinTools words a list as the variable would, where spaces part the tools. In the file they may also stand within
// a range, as in "python@>=3.10, <3.13", so they part two tools only between a whole one and a name.
func joinTools(list []string) string {
	var joined string
	for _, entry := range list {
		joined += " "
		for _, word := range strings.Fields(entry) {
			if unicode.IsLetter(rune(word[0])) && !strings.ContainsAny(joined[len(joined)-1:], " @,|<=>!^~-") {
				joined += " "
			}
			joined += word
		}
	}
	return strings.TrimSpace(joined)
}

// Mentions reports whether a file that could not be understood seems to set key.
func (c Config) Mentions(key string) bool {
	return regexp.MustCompile(`(?m)^\s*"?` + key + `"?\s*=`).MatchString(c.text)
}

// Lookup gives a setting, or "", and where it came from for use in errors.
func (c Config) Lookup(key string) (value, source string) {
	variable := "SBX_" + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
	if value := os.Getenv(variable); value != "" {
		return value, "$" + variable
	}
	return c.values[key], key + " in " + c.path
}
