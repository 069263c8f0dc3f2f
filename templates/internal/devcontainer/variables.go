package devcontainer

import (
	"crypto/sha256"
	"fmt"
	"math/big"
	"path"
	"strings"

	"sbx/internal/base/units"
)

// maxExpansion bounds what variables may add to all the text of one configuration.
const maxExpansion = 8 * units.MiB

// substitute replaces each ${NAME} and ${NAME:ARGUMENTS} that lookup knows. The
// rest is left as it is, since it may be meant for a shell.
func substitute(text string, lookup func(name, arguments string) (string, bool)) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "${")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		// An inner ${ is where the next try begins, so no text is searched twice.
		if end := strings.IndexAny(after, "{}"); end >= 0 && after[end] == '}' {
			name, arguments, _ := strings.Cut(after[:end], ":")
			if value, known := lookup(name, arguments); known {
				out.WriteString(value)
				text = after[end+1:]
				continue
			}
		}
		out.WriteString("${")
		text = after
	}
}

// fromEnv reads the arguments NAME or NAME:DEFAULT.
func fromEnv(env map[string]string, arguments string) string {
	name, fallback, _ := strings.Cut(arguments, ":")
	if value, set := env[name]; set {
		return value
	}
	return fallback
}

// expand resolves the variables that are known before there is an image.
func (c *Config) expand(n *node, text string) string {
	return substitute(text, func(name, arguments string) (string, bool) {
		value, known := c.variable(n, name, arguments)
		if !c.afford(value) {
			n.fail("takes the values of variables past the limit of %s", units.FormatSize(maxExpansion))
			return "", known
		}
		return value, known
	})
}

func (c *Config) afford(value string) bool {
	c.expanded += int64(len(value))
	return c.expanded <= maxExpansion
}

func (c *Config) variable(n *node, name, arguments string) (string, bool) {
	switch name {
	case "localEnv", "env":
		if c.source.Trust {
			return fromEnv(c.source.Env, arguments), arguments != ""
		}
		if variable, _, _ := strings.Cut(arguments, ":"); variable != "" {
			n.warn("takes the host's %.80s as unset: reading it needs --trust", variable)
		}
		return fromEnv(nil, arguments), arguments != ""
	case "localWorkspaceFolder":
		return path.Join(c.localFolder(), c.project), true
	case "localWorkspaceFolderBasename":
		return path.Base(path.Join(c.source.Name, c.project)), true
	case "containerWorkspaceFolder":
		return c.workdir, true
	case "containerWorkspaceFolderBasename":
		return path.Base(c.workdir), true
	case "devcontainerId":
		// The specification's form: 52 digits of base 32 that stay the same across rebuilds.
		sum := sha256.Sum256([]byte(c.source.Origin + "\x00" + c.path))
		return fmt.Sprintf("%052s", new(big.Int).SetBytes(sum[:]).Text(32)), true
	}
	return "", false
}

// expandContainer resolves ${containerEnv:NAME}, once the image is known.
func (c *Config) expandContainer(text string, env map[string]string) string {
	return substitute(text, func(name, arguments string) (string, bool) {
		if name != "containerEnv" || arguments == "" {
			return "", false
		}
		if value := fromEnv(env, arguments); c.afford(value) {
			return value, true
		}
		return "", true
	})
}
