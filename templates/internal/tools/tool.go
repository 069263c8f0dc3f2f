// Package tools adds toolchains from conda-forge to images. Each tool has a
// directory of its own with all that it needs but the C library, so one layer
// serves every image, and no two tools have to agree on a dependency.
package tools

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"sbx/internal/base/problem"
)

// root holds the tools in a guest.
const root = "/opt/sbx/tools"

// A Tool is a package, and which of its versions will do.
type Tool struct {
	Name string
	// Version is the start of a version, a range such as >=3.10,<3.13, or empty for the newest.
	Version string
	// File is the repository's file that asks for it, if one does.
	File string
	// Optional says that it is worth a notice and no more if it cannot be had.
	Optional bool
}

var (
	validName   = pattern(`^[a-z0-9][a-z0-9._-]{0,63}$`)
	validPrefix = pattern(`^[0-9][0-9a-z]*(\.[0-9a-z]+)*$`)
	anyRest     = pattern(`(\.[x*])+$`)
	validBound  = pattern(`^(?:(?:[<>]=?|~=)[0-9][0-9a-z]*(?:\.[0-9a-z]+)*|[=!]=[0-9][0-9a-z]*(?:\.[0-9a-z]+)*(?:\.\*)?)$`)
)

// Parse reads NAME or NAME@VERSION.
func Parse(text string) (Tool, error) {
	name, version, hasVersion := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "@")
	t := Tool{Name: usualName(name)}
	if !validName().MatchString(name) {
		return t, problem.New(problem.Invalid, "%.100q does not name a tool", text).Next("write NAME or NAME@VERSION, such as python@3.14")
	}
	var ok bool
	if t.Version, ok = cleanVersion(t.Name, version); !ok || hasVersion && version == "" {
		return t, problem.New(problem.Invalid, "%.100q is not a version of %s", version, t.Name).
			Next("write a version or its start, as in python@3.14, a range, as in 'python@>=3.10,<3.13', or only the name for the newest")
	}
	return t, nil
}

// usualName gives one name to what conda-forge and version managers call differently.
func usualName(name string) string {
	return cmp.Or(map[string]string{"nodejs": "node", "golang": "go", "openjdk": "java", "jdk": "java", "python3": "python"}[name], name)
}

func cleanVersion(name, version string) (_ string, ok bool) {
	version = strings.Join(strings.Fields(version), "")
	if name == "node" {
		// nvm writes lts/jod, and asdf lts-jod.
		version = cmp.Or(nodeLines[strings.TrimPrefix(strings.TrimPrefix(strings.TrimSuffix(version, "/*"), "lts/"), "lts-")], version)
	}
	switch {
	case len(version) > 100:
		return "", false
	case version == "" || version == "latest" || version == "stable" || version == "*":
		return "", true
	case !isRange(version):
		version = anyRest().ReplaceAllString(strings.TrimPrefix(version, "v"), "")
		if name == "java" && version == "1.8" {
			version = "8"
		}
		return version, validPrefix().MatchString(version)
	}
	for bound := range strings.SplitSeq(version, ",") {
		if !validBound().MatchString(bound) {
			return "", false
		}
	}
	return version, true
}

// nodeLines are the names of Node's releases with long-term support.
var nodeLines = map[string]string{
	"carbon": "8", "dubnium": "10", "erbium": "12", "fermium": "14", "gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24",
	"lts": "24", "node": "latest",
}

func isRange(version string) bool { return strings.ContainsAny(version, "<>=") }

func (t Tool) String() string { return strings.TrimSuffix(t.Name+"@"+t.Version, "@") }

// condaName is the package's name in conda-forge.
func (t Tool) condaName() string {
	return cmp.Or(map[string]string{"node": "nodejs", "java": "openjdk"}[t.Name], t.Name)
}

// condaVersion is Version as conda writes it.
func (t Tool) condaVersion() string {
	if isRange(t.Version) {
		return t.Version
	}
	return strings.TrimPrefix(t.Version+".*", ".")
}

// dir is where the tool is in a guest. Its programs have that path in them.
func (t Tool) dir() string {
	version := t.Version
	if isRange(version) {
		version = fmt.Sprintf("%.4x", sha256.Sum256([]byte(version)))
	}
	return path.Join(root, t.Name+"-"+cmp.Or(version, "latest"))
}

// installsPrograms reports whether the tool's own package manager puts programs
// beside it, which must then come before those of the image too.
func (t Tool) installsPrograms() bool { return t.Name == "python" || t.Name == "node" }
