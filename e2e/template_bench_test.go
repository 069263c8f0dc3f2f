package e2e

import (
	"fmt"
	"testing"

	"sbx/e2e/internal/rig"
)

// BenchmarkTemplateBuild times builds on the base template, and creates from an image that is in the cache.
func BenchmarkTemplateBuild(b *testing.B) {
	h, name := rig.New(b), uniqueName()
	forgetLater(h, name)
	ref := busyboxImage(h)
	var changed, cached, create rig.Samples
	for round := range rig.Rounds(5) + 1 {
		h.WriteFiles(h.Dir, map[string]string{"Dockerfile": fmt.Sprintf("FROM sbx/base\nRUN echo %s %d >file", name, round)})
		changed.Time(func() { h.Sbx("template", "build", name) })
		cached.Time(func() { h.Sbx("template", "build", name) })
		create.Time(func() { h.Sbx("create", "w", "--image", ref) })
		h.Sbx("rm", "w")
		h.Sbx("template", "rm", name)
	}
	// The first round boots each image.
	h.Report("template build, one new RUN", changed[1:], nil)
	h.Report("template build, all cached", cached[1:], nil)
	h.Report("create --image, cached", create[1:], nil)
}
