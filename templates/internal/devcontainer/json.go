package devcontainer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"

	"sbx/internal/base/problem"
)

const (
	maxDepth = 64
	// maxBrackets bounds the parser's recursion, which has no limit of its own.
	maxBrackets = 20_000
)

// A document is one piece of JSON with comments. Reading a value as a type that
// it is not gives the zero value, and makes that the document's error.
type document struct {
	name string
	root *node
	err  error
	// notes takes its warnings.
	notes *notes
}

// A node is a value and where it stands. A nil node is an absent value.
type node struct {
	doc  *document
	key  string // in its object
	path string // such as build.args.VERSION
	line int
	// value is nil, a string, a bool, a json.Number, an array or an object.
	value any
}

type (
	array  []*node
	object []*node
)

// parse reads an object or an array, with expand applied to every string value.
func parse(name, text string, notes *notes, expand func(*node, string) string) (*document, error) {
	broken := func(format string, args ...any) error {
		return problem.New(problem.Invalid, "%s%s", name, fmt.Sprintf(format, args...)).Next("mend it: it is JSON, with comments and trailing commas allowed")
	}
	if strings.Count(text, "[")+strings.Count(text, "{") > maxBrackets {
		return nil, broken(" has more than %d brackets", maxBrackets)
	}
	if strings.TrimSpace(text) == "" {
		return nil, broken(" is empty")
	}
	// The parser wants a line comment to have a line end.
	tree, err := hujson.Parse([]byte(strings.TrimSuffix(text, "\n") + "\n"))
	if err != nil {
		return nil, broken(", %.200s", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	d := &document{name: name, notes: notes}
	c := converter{doc: d, text: text, line: 1, expand: expand}
	d.root = c.convert(tree, "", "", 0)
	return d, d.err
}

// A converter visits values in the order of the text, and so can count lines as it goes.
type converter struct {
	doc          *document
	text         string
	offset, line int
	expand       func(*node, string) string
}

func (c *converter) convert(v hujson.Value, key, path string, depth int) *node {
	c.line += strings.Count(c.text[c.offset:v.StartOffset], "\n")
	c.offset = v.StartOffset
	n := &node{doc: c.doc, key: key, path: path, line: c.line}
	if depth > maxDepth {
		n.fail("is nested more than %d deep", maxDepth)
		return n
	}
	switch v := v.Value.(type) {
	case *hujson.Object:
		n.value = c.members(v, path, depth)
	case *hujson.Array:
		elements := array{}
		for i, element := range v.Elements {
			elements = append(elements, c.convert(element, "", fmt.Sprintf("%s[%d]", path, i), depth+1))
		}
		n.value = elements
	case hujson.Literal:
		switch v.Kind() {
		case '"':
			if strings.ContainsRune(v.String(), 0) {
				n.fail("holds a NUL character")
			}
			n.value = c.expand(n, v.String())
		case 't', 'f':
			n.value = v.Bool()
		case '0':
			n.value = json.Number(v)
		}
	}
	return n
}

func (c *converter) members(v *hujson.Object, path string, depth int) object {
	members, places := object{}, map[string]int{}
	for _, member := range v.Members {
		key := member.Name.Value.(hujson.Literal).String()
		n := c.convert(member.Value, key, strings.TrimPrefix(fmt.Sprintf("%.200s.%.200s", path, key), "."), depth+1)
		if at, repeated := places[key]; repeated {
			n.warn("replaces the one on line %d", members[at].line)
			members[at] = n
		} else {
			places[key], members = len(members), append(members, n)
		}
	}
	return members
}

func (n *node) describe(format string, args ...any) string {
	return fmt.Sprintf("%s, line %d: %s %s", n.doc.name, n.line, cmp.Or(n.path, "the top value"), fmt.Sprintf(format, args...))
}

func (n *node) fail(format string, args ...any) {
	if n.doc.err == nil {
		n.doc.err = problem.New(problem.Invalid, "%s", n.describe(format, args...)).Next("mend that line")
	}
}

func (n *node) warn(format string, args ...any) { n.doc.notes.warn(n.describe(format, args...)) }

// refuse notes something that no workspace can be made from. The document can still be shown.
func (n *node) refuse(next, format string, args ...any) {
	n.doc.notes.refuse(problem.New(problem.Invalid, "%s", n.describe(format, args...)).Next("%s", next))
}

func (n *node) absent() bool { return n == nil || n.value == nil }

// empty reports whether the value asks for nothing.
func (n *node) empty() bool {
	if n.absent() {
		return true
	}
	switch v := n.value.(type) {
	case array:
		return len(v) == 0
	case object:
		return len(v) == 0
	}
	return n.value == "" || n.value == false
}

func as[T any](n *node, what string) (v T) {
	if n.absent() {
		return v
	}
	v, ok := n.value.(T)
	if !ok {
		n.fail("must be %s", what)
	}
	return v
}

func is[T any](n *node) bool {
	if n == nil {
		return false
	}
	_, ok := n.value.(T)
	return ok
}

func (n *node) text() string    { return as[string](n, "a string") }
func (n *node) elements() array { return as[array](n, "an array") }
func (n *node) members() object { return as[object](n, "an object") }

// scalar takes a number or a boolean for its text, as people often leave the quotes out.
func (n *node) scalar() string {
	switch {
	case is[json.Number](n):
		return string(n.value.(json.Number))
	case is[bool](n):
		return strconv.FormatBool(n.value.(bool))
	}
	return n.text()
}

// oneOrMore takes a lone value for an array of one.
func (n *node) oneOrMore() array {
	if n.absent() || is[array](n) {
		return n.elements()
	}
	return array{n}
}

func (n *node) texts() (list []string) {
	for _, element := range n.elements() {
		list = append(list, element.scalar())
	}
	return list
}

func (n *node) textMap() map[string]string {
	values := map[string]string{}
	for _, member := range n.members() {
		if !member.absent() {
			values[member.key] = member.scalar()
		}
	}
	return values
}

func (n *node) get(key string) *node {
	members := n.members()
	if at := slices.IndexFunc(members, func(member *node) bool { return member.key == key }); at >= 0 {
		return members[at]
	}
	return nil
}

// plain gives the value as package json would decode it.
func (n *node) plain() any {
	switch v := n.value.(type) {
	case array:
		list := make([]any, len(v))
		for i, element := range v {
			list[i] = element.plain()
		}
		return list
	case object:
		values := map[string]any{}
		for _, member := range v {
			values[member.key] = member.plain()
		}
		return values
	}
	return n.value
}

// maxWarnings keeps a file from flooding the terminal.
const maxWarnings = 100

// notes are what the user must be told of a configuration.
type notes struct {
	warnings []string
	refusals []*problem.Error
}

func (n *notes) warn(text string) {
	if len(n.warnings) == maxWarnings {
		text = "further warnings are left out"
	}
	if len(n.warnings) <= maxWarnings && !slices.Contains(n.warnings, text) {
		n.warnings = append(n.warnings, text)
	}
}

func (n *notes) refuse(why *problem.Error) {
	if len(n.refusals) < maxWarnings {
		n.refusals = append(n.refusals, why)
	}
}
