package tools

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"sbx/internal/base/problem"
	"sbx/internal/base/textfile"
)

const channelName = "conda-forge"

// A host is where the user's settings for pip and conda are.
type host struct {
	getenv func(string) string
	// etc is /etc.
	etc string
}

func thisHost() host { return host{os.Getenv, "/etc"} }

func (h host) inHome(name string) string {
	if home := h.getenv("HOME"); home != "" {
		return filepath.Join(home, name)
	}
	return ""
}

func (h host) inConfig(name string) string {
	if dir := h.getenv("XDG_CONFIG_HOME"); dir != "" {
		return filepath.Join(dir, name)
	}
	return h.inHome(".config/" + name)
}

// channel gives the address that the host's conda or mamba has for conda-forge,
// or else its bare name, which the manager resolves by its own default. It may hold a password.
func (h host) channel() (string, error) {
	alias := cmp.Or(h.getenv("CONDA_CHANNEL_ALIAS"), h.getenv("MAMBA_CHANNEL_ALIAS"))
	// The first of them wins.
	for _, file := range []string{
		h.getenv("MAMBARC"), h.getenv("CONDARC"), h.inHome(".mambarc"), h.inHome(".condarc"), h.inHome(".conda/.condarc"), h.inHome(".conda/condarc"),
		h.inConfig("conda/.condarc"), h.inConfig("conda/condarc"), h.etc + "/conda/.condarc", h.etc + "/conda/condarc",
	} {
		text, _ := textfile.Read(file) // one that is missing or closed to this user names no mirror
		var rc struct {
			Alias    string              `yaml:"channel_alias"`
			Channels []string            `yaml:"channels"`
			Custom   map[string]string   `yaml:"custom_channels"`
			Mirrored map[string][]string `yaml:"mirrored_channels"`
		}
		if yaml.Unmarshal([]byte(text), &rc) != nil {
			// The parser's error may quote a password.
			return "", problem.New(problem.Invalid, "%s is not a conda configuration that can be read", file).Next("mend its YAML, or move it away")
		}
		named := slices.DeleteFunc(rc.Channels, func(c string) bool { return !strings.HasSuffix(strings.TrimRight(c, "/"), "/"+channelName) })
		if base := rc.Custom[channelName]; base != "" {
			named = []string{strings.TrimRight(base, "/") + "/" + channelName}
		}
		if named = append(rc.Mirrored[channelName], named...); len(named) > 0 {
			return os.Expand(named[0], h.getenv), nil
		}
		alias = cmp.Or(alias, os.Expand(rc.Alias, h.getenv))
	}
	if alias == "" {
		return channelName, nil
	}
	return strings.TrimRight(alias, "/") + "/" + channelName, nil
}

// pipConfig is a pip.conf that names the host's index, if it has one. The host's
// other settings name its own files. It may hold a password.
func (h host) pipConfig() []byte {
	index := h.getenv("PIP_INDEX_URL")
	for _, file := range []string{h.getenv("PIP_CONFIG_FILE"), h.inConfig("pip/pip.conf"), h.inHome(".pip/pip.conf"), h.etc + "/pip.conf", h.etc + "/xdg/pip/pip.conf"} {
		text, _ := textfile.Read(file) // as above
		index = cmp.Or(index, pipIndex(text))
	}
	if index = strings.Join(strings.Fields(index), ""); index == "" {
		return []byte("[global]\n")
	}
	return []byte("[global]\nindex-url = " + index + "\n")
}

func pipIndex(config string) string {
	bySection, section := map[string]string{}, ""
	for line := range strings.Lines(config) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "[") {
			section = line
		} else if at := strings.IndexAny(line, "=:"); at > 0 && strings.ReplaceAll(strings.TrimSpace(line[:at]), "_", "-") == "index-url" {
			bySection[section] = strings.TrimSpace(line[at+1:])
		}
	}
	return cmp.Or(bySection["[install]"], bySection["[global]"])
}
