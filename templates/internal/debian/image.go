package debian

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"strings"

	"sbx/templates/internal/apt"
	"sbx/templates/internal/registry"
)

const imageVariable = "SBX_DEBIAN_IMAGE"

//go:embed from-image.sh
var fromImage []byte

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
	return fmt.Sprintf("FROM %s\nRUN --mount=target=/run/recipe sh /run/recipe/from-image.sh %s\nENV %s\nUSER %s\nWORKDIR %s\n",
		Image(), strings.ReplaceAll(packages, ",", " "), strings.Join(config.Env, " "), config.User, config.Workdir)
}

// Stamp changes when [Dockerfile] would make something else.
func Stamp() []string { return append(Recipe().Inputs, Dockerfile(), string(fromImage)) }

// Files is the context of [Dockerfile].
func Files() (map[string][]byte, error) {
	files, err := apt.GuestFiles()
	files["from-image.sh"] = fromImage
	// Reading what is embedded cannot fail.
	entries, _ := recipe.ReadDir("recipe")
	for _, e := range entries {
		files[e.Name()], _ = recipe.ReadFile("recipe/" + e.Name())
	}
	return files, err
}
