package debian

import (
	"cmp"
	"embed"
	"fmt"
	"maps"
	"os"
	"strings"

	"sbx/templates/internal/apt"
	"sbx/templates/internal/registry"
	"sbx/templates/internal/store"
)

const imageVariable = "SBX_DEBIAN_IMAGE"

// scripts run in Debian's image.
//
//go:embed scripts
var scripts embed.FS

// Image names Debian's own image, from which a host that cannot run mmdebstrap makes the template.
func Image() string {
	return cmp.Or(strings.TrimSpace(os.Getenv(imageVariable)), "debian:"+apt.Release)
}

// CheckImage refuses settings with which the template cannot be made from [Image].
func CheckImage() error {
	if _, err := registry.Parse(Image()); err != nil {
		return fmt.Errorf("%s: %w", imageVariable, err)
	}
	_, err := apt.GuestFiles()
	return err
}

// Dockerfile makes the template from [Image], given the context from [Files].
// That is only mounted, since it may hold a mirror's password.
func Dockerfile() string {
	config := Config()
	return fmt.Sprintf("FROM %s\nRUN --mount=target=/run/recipe sh /run/recipe/base.sh %s\nENV %s\nUSER %s\nWORKDIR %s\n",
		Image(), strings.ReplaceAll(packages, ",", " "), strings.Join(config.Env, " "), config.User, config.Workdir)
}

// KernelDockerfile makes an image that holds only the files of the kernel that
// metapackage stands for, with its modules indexed. It too needs [Files].
func KernelDockerfile(metapackage string) string {
	return fmt.Sprintf("FROM %s\nRUN --mount=target=/run/recipe sh /run/recipe/kernel.sh %s\nFROM scratch\nCOPY --from=0 /kernel /\n", Image(), metapackage)
}

// Stamp changes when [Dockerfile] would make something else.
func Stamp() []string {
	files, _ := store.Embedded(scripts, "scripts")
	return append(Recipe().Inputs, Dockerfile(), fmt.Sprintf("%q", files))
}

// Files is the context of the Dockerfiles.
func Files() (map[string][]byte, error) {
	files, err := apt.GuestFiles()
	hooks, _ := store.Embedded(recipe, "recipe")
	own, _ := store.Embedded(scripts, "scripts")
	maps.Copy(files, hooks)
	maps.Copy(files, own)
	return files, err
}
