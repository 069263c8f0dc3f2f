package build

import (
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"sbx/templates/internal/dockerfile"
)

func TestScript(t *testing.T) {
	for text, want := range map[string]string{
		"RUN a \\\n && b":              "a  && b",
		"RUN <<-E\n\ta\n\tb\n\tE":      "a\nb\n",
		"RUN cat <<A >f <<B\n1\nA\nB":  "cat <<A >f <<B\n1\nA\nB",
		"RUN cat << E >f\n1\nE":        "cat << E >f\n1\nE",
		"RUN << 'E'\n$a\nE":            "$a\n",
		"RUN <<E python3\nprint()\nE":  "<<E python3\nprint()\nE",
		"RUN <<E\n#!/bin/awk -f\nE\n#": "#!/bin/awk -f\n",
	} {
		all, err := dockerfile.Instructions("F", text)
		if err != nil {
			t.Fatal(err)
		}
		if got, isProgram := scriptOf(all[0].Command.(*instructions.RunCommand)); got != want || isProgram != strings.HasPrefix(want, "#!") {
			t.Errorf("%q: got %q, %v", text, got, isProgram)
		}
	}
}
