package devcontainer

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"sbx/internal/base/image"
)

//go:embed install.sh
var installScript []byte

const (
	baseStage = "devcontainer-base"
	// guestFeatures is where a feature's files are while it is installed.
	guestFeatures = "/var/tmp/dev-container-features"
)

// installation writes the Dockerfile that installs features, and adds to each
// one's directory in context the options and the script that runs it.
func installation(features []*feature, context string, base *image.Image, s *settings) (Build, error) {
	root, err := os.OpenRoot(context)
	if err != nil {
		return Build{}, err
	}
	defer root.Close()
	containerUser := cmp.Or(s.containerUser, base.Config.User, "root")
	text := fmt.Sprintf("FROM %s\nUSER root\n", baseStage)
	for _, f := range features {
		env := f.variables()
		env["_CONTAINER_USER"], _, _ = strings.Cut(containerUser, ":")
		env["_REMOTE_USER"], _, _ = strings.Cut(cmp.Or(s.remoteUser, containerUser), ":")
		for name, content := range map[string][]byte{"devcontainer-features.env": shellAssignments(env), "sbx-install.sh": installScript} {
			// The feature may have a link of that name.
			file := path.Join(f.dir, name)
			if err := errors.Join(root.RemoveAll(file), root.WriteFile(file, content, 0o644)); err != nil {
				return Build{}, err
			}
		}
		text += envInstructions(f.metadata.get("containerEnv"))
		// Features count on the reference CLI, which makes all their files executable.
		text += fmt.Sprintf("COPY --chmod=755 %[1]s/ %[2]s/%[1]s/\nRUN [\"/bin/sh\", \"%[2]s/%[1]s/sbx-install.sh\"]\n", f.dir, guestFeatures)
		if f.metadata.doc.err != nil {
			return Build{}, f.metadata.doc.err
		}
	}
	return Build{Context: context, Text: []byte(text), Name: "features", Images: map[string]*image.Image{baseStage: base}}, nil
}

func shellAssignments(env map[string]string) (text []byte) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		text = fmt.Appendf(text, "%s='%s'\n", name, strings.ReplaceAll(env[name], "'", `'\''`))
	}
	return text
}

// envInstructions leaves the dollar signs to the build, as features write "PATH": "/opt/bin:${PATH}".
func envInstructions(section *node) (text string) {
	for _, n := range section.members() {
		value := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "${containerEnv:", "${").Replace(n.scalar())
		if variableName("X"+n.key) != strings.ToUpper("X"+n.key) || n.key == "" || strings.ContainsAny(value, "\r\n") {
			n.fail("must have a name of letters, digits and _, and a value on one line")
		}
		text += fmt.Sprintf("ENV %s=\"%s\"\n", n.key, value)
	}
	return text
}
