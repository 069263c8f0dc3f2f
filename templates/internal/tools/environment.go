package tools

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"sbx/internal/base/envvar"
	"sbx/templates/internal/rootfs"
)

const (
	// ownPrograms is the directory of links to a tool's programs, without those of its dependencies.
	ownPrograms = "programs"
	// listVariable names an image's tools, and so goes with them into each fork and snapshot.
	listVariable = "SBX_TOOLS"
)

// Listed gives the tools that [Environment] has put into env.
func Listed(env []string) []string { return strings.Fields(envvar.Map(env)[listVariable]) }

// ExtendSudo puts the tools on the PATH of sudo, in an image that has the rules of the base template.
// The tools are the user's to change, so under stricter rules that would let the user become root.
func ExtendSudo(tree *rootfs.Tree, tools []Tool) error {
	if rules, err := tree.ReadFile("/etc/sudoers.d/sbx", maxSurveyed); !bytes.Contains(rules, []byte(" NOPASSWD: ALL\n")) {
		return err
	}
	rule := fmt.Appendf(nil, "Defaults secure_path=%q\n", ImagePath(Environment(nil, envvar.DefaultPath, "", tools)))
	return tree.Put("/etc/sudoers.d/sbx-tools", rootfs.NewText(0o440, rule))
}

// Environment gives env with the tools in it, the first of them first. imagePath
// is the PATH of the image: what env has put in front of that stays in front.
func Environment(env []string, imagePath, home string, tools []Tool) []string {
	vars := envvar.Map(env)
	var names, front, installed, back []string
	for _, t := range tools {
		names = append(names, t.String())
		if t.installsPrograms() {
			front = append(front, t.dir()+"/bin")
		} else {
			// A dependency, such as Rust's linker, serves only where the image has none.
			front, back = append(front, t.dir()+"/"+ownPrograms), append(back, t.dir()+"/bin")
		}
		if dir := map[string]string{"go": "go/bin", "rust": ".cargo/bin", "uv": ".local/bin", "pipx": ".local/bin"}[t.Name]; dir != "" && home != "" {
			installed = append(installed, home+"/"+dir)
		}
	}
	for _, t := range slices.Backward(tools) {
		switch t.Name {
		case "java":
			vars["JAVA_HOME"] = t.dir() + "/lib/jvm"
		case "go":
			delete(vars, "GOROOT") // it names the image's Go
		}
	}
	path := ":" + cmp.Or(vars["PATH"], envvar.DefaultPath) + ":"
	at := max(strings.Index(path, ":"+imagePath+":"), 0)
	var dirs []string
	for _, dir := range slices.Concat(strings.Split(path[:at], ":"), front, installed, strings.Split(path[at:], ":"), back) {
		if dir != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	vars["PATH"], vars[listVariable] = strings.Join(dirs, ":"), strings.Join(names, " ")
	return envvar.List(vars)
}
