package tools

import (
	"cmp"
	"slices"
	"strings"

	"sbx/internal/base/envvar"
)

// ownPrograms is the directory of links to a tool's programs, without those of its dependencies.
const ownPrograms = "programs"

// Environment gives env with the tools in it, the first of them first. imagePath
// is the PATH of the image: what env has put in front of that stays in front.
func Environment(env []string, imagePath, home string, tools []Tool) []string {
	vars := envvar.Map(env)
	var front, installed, back []string
	for _, t := range tools {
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
	vars["PATH"] = strings.Join(dirs, ":")
	return envvar.List(vars)
}
