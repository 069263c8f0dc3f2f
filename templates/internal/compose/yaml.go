package compose

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxDepth = 64
	// maxNodes bounds what aliases may multiply one file to.
	maxNodes = 200_000
)

// parseYAML gives a file's documents with every alias and merge written out, so that what is
// checked here is all that the library will see.
func parseYAML(text string) (documents []*yaml.Node, _ error) {
	room := maxNodes
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
		}
		top, err := writeOut(document.Content[0], 0, &room)
		switch {
		case err != nil:
			return nil, err
		case top.Kind == yaml.MappingNode:
			documents = append(documents, top)
		case top.Tag != "!!null":
			return nil, fmt.Errorf("line %d: it must be a mapping, with services at the top", top.Line)
		}
	}
}

func writeOut(n *yaml.Node, depth int, room *int) (*yaml.Node, error) {
	if *room -= 1 + len(n.Value)/64; *room < 0 || depth > maxDepth {
		return nil, fmt.Errorf("line %d: it comes to more than %d values, or is nested more than %d deep", n.Line, maxNodes, maxDepth)
	}
	if n.Kind == yaml.AliasNode {
		return writeOut(n.Alias, depth+1, room)
	}
	out := &yaml.Node{Kind: n.Kind, Style: n.Style &^ (yaml.FlowStyle | yaml.LiteralStyle | yaml.FoldedStyle), Tag: n.Tag, Value: n.Value, Line: n.Line}
	if n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 || strings.Contains(n.Value, "\n") {
		out.Style |= yaml.DoubleQuotedStyle // the one style that holds any text
	}
	for _, child := range n.Content {
		child, err := writeOut(child, depth+1, room)
		if err != nil {
			return nil, err
		}
		out.Content = append(out.Content, child)
	}
	if out.Kind == yaml.MappingNode {
		return out, merge(out)
	}
	return out, nil
}

// merge carries out the << of a mapping whose values are written out, and makes its keys plain text.
func merge(mapping *yaml.Node) error {
	var own, sources []*yaml.Node
	lines := map[string]int{}
	for key, value := range entries(mapping) {
		switch {
		case key.Kind != yaml.ScalarNode || key.Tag == "!!binary":
			return fmt.Errorf("line %d: a key must be plain text", key.Line)
		case key.Tag == "!!merge":
			sources = append(sources, oneOrMore(value)...)
		case lines[key.Value] != 0:
			return fmt.Errorf("line %d: %.80s is already on line %d", key.Line, key.Value, lines[key.Value])
		default:
			key.Tag, key.Style, lines[key.Value] = "!!str", yaml.DoubleQuotedStyle, key.Line
			own = append(own, key, value)
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return fmt.Errorf("line %d: only a mapping can be merged", source.Line)
		}
		for key, value := range entries(source) {
			if lines[key.Value] == 0 {
				own, lines[key.Value] = append(own, key, value), key.Line
			}
		}
	}
	mapping.Content = own
	return nil
}

// entries gives nothing for what is no mapping.
func entries(n *yaml.Node) func(func(key, value *yaml.Node) bool) {
	return func(yield func(key, value *yaml.Node) bool) {
		if n == nil || n.Kind != yaml.MappingNode {
			return
		}
		for pair := range slices.Chunk(n.Content, 2) {
			if !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}

func get(n *yaml.Node, name string) *yaml.Node {
	for key, value := range entries(n) {
		if key.Value == name {
			return value
		}
	}
	return nil
}

func oneOrMore(n *yaml.Node) []*yaml.Node {
	switch {
	case n == nil:
		return nil
	case n.Kind == yaml.SequenceNode:
		return n.Content
	}
	return []*yaml.Node{n}
}

// textOf joins all the values under a node.
func textOf(n *yaml.Node) string {
	parts := []string{n.Value}
	for _, child := range n.Content {
		parts = append(parts, textOf(child))
	}
	return strings.Join(parts, " ")
}
