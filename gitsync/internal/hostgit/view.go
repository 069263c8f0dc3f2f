package hostgit

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/go-git/go-git/v5/plumbing"
)

const maxRefName = 1024

// A View is a scratch repository that reads another's objects. It has none of
// that one's configuration or refs, and what is added to it stays in it.
type View struct {
	Git
	Dir string
}

// NewView makes a view under scratch of the repository in gitDir, or of none if that is "".
func (g Git) NewView(scratch, gitDir string) (View, error) {
	if err := os.MkdirAll(scratch, 0o700); err != nil {
		return View{}, err
	}
	dir, err := os.MkdirTemp(scratch, "git-")
	if err != nil {
		return View{}, err
	}
	v := View{g.At(dir), dir}
	err = errors.Join(os.MkdirAll(dir+"/objects/info", 0o700), os.Mkdir(dir+"/objects/pack", 0o700), os.Mkdir(dir+"/refs", 0o700),
		v.Write("HEAD", []byte("ref: refs/heads/main\n")))
	if err == nil && gitDir != "" {
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(filepath.Join(gitDir, "objects"))
		err = v.Write("objects/info/alternates", []byte(`"`+quoted+"\"\n"))
		if shallow, readErr := os.ReadFile(filepath.Join(gitDir, "shallow")); !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr, v.Write("shallow", shallow))
		}
	}
	if err != nil {
		v.Remove()
	}
	return v, err
}

// Write sets one of the view's files.
func (v View) Write(name string, content []byte) error {
	return os.WriteFile(filepath.Join(v.Dir, name), content, 0o600)
}

// Remove deletes the view. What it cannot delete goes with the scratch directory.
func (v View) Remove() { _ = os.RemoveAll(v.Dir) }

// PackedRefs gives refs as one file, so that no ref's name becomes a path.
func PackedRefs(refs map[string]plumbing.Hash) (text []byte) {
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		text = fmt.Appendf(text, "%s %s\n", refs[name], name)
	}
	return text
}

// ValidRef reports whether name is a full ref name that is safe in a refspec and in a file.
func ValidRef(name string) bool {
	return strings.HasPrefix(name, "refs/") && len(name) <= maxRefName && name != "refs/heads/HEAD" &&
		!strings.ContainsFunc(name, unicode.IsControl) && plumbing.ReferenceName(name).Validate() == nil
}
