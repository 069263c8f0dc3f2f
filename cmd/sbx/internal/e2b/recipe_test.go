package e2b

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
	"pgregory.net/rapid"

	"sbx/internal/base/envvar"
)

func TestAnyTextOfARecipeStaysText(t *testing.T) {
	awkward := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", " ", "\n", "\t", `"`, "'", `\`, "$HOME", "${", "#", "<<END", "é", "["}), 1, 8),
		func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		text := awkward.Draw(t, "text")
		d, err := recipe{Steps: []step{
			{Type: "RUN", Args: []string{text}}, {Type: "ENV", Args: []string{"A", text}},
			{Type: "COPY", Args: []string{text, text}, FilesHash: strings.Repeat("0", 64)}, {Type: "WORKDIR", Args: []string{text}},
		}}.translate(start{from: "image"})
		if err != nil {
			t.Fatal(err)
		}
		tree, err := parser.Parse(strings.NewReader(strings.Join(d.lines, "\n")))
		if err != nil || len(tree.AST.Children) != len(d.lines) {
			t.Fatalf("%v in %q", err, d.lines)
		}
		dir, _, err := shell.NewLex('\\').ProcessWord(tree.AST.Children[len(d.lines)-1].Next.Value, shell.EnvsFromSlice(envvar.List(d.args)))
		if err != nil || dir != text {
			t.Fatalf("the directory is %q (%v), with the arguments %q", dir, err, slices.Collect(maps.Values(d.args)))
		}
	})
}
