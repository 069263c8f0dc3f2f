// Package jsonschema takes the place of the validator that compose-go imports, by a replace in sbx's go.mod.
// That one compiles five metaschemas as a program starts, which would add milliseconds to every process of
// sbx. This one has what compose-go calls, and leaves the work to the validator that the MCP server links.
package jsonschema

import (
	"encoding/json"
	"io"
	"maps"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/message"
)

// locationDepth reaches services.NAME.KEY. Deeper down, a key taken alone may lack a sibling that it needs.
const locationDepth = 3

// A Compiler holds one schema.
type Compiler struct{ schema *jsonschema.Schema }

func NewCompiler() *Compiler { return new(Compiler) }

func UnmarshalJSON(r io.Reader) (any, error) {
	schema := new(jsonschema.Schema)
	return schema, json.NewDecoder(r).Decode(schema)
}

// AddResource takes the result of UnmarshalJSON.
func (c *Compiler) AddResource(_ string, schema any) error {
	c.schema = schema.(*jsonschema.Schema)
	return nil
}

// A Format is not checked here. compose-go parses each duration later.
type Format struct {
	Name     string
	Validate func(any) error
}

func (*Compiler) RegisterFormat(*Format) {}

type Schema struct{ resolved *jsonschema.Resolved }

func (c *Compiler) Compile(string) (*Schema, error) {
	c.schema.ID = "" // it is a relative address, which the validator refuses
	resolved, err := c.schema.Resolve(nil)
	return &Schema{resolved}, err
}

type ValidationError struct {
	InstanceLocation []string
	ErrorKind        interface{ LocalizedString(*message.Printer) string }
	Causes           []*ValidationError
}

func (e *ValidationError) Error() string { return e.ErrorKind.LocalizedString(nil) }

// Validate finds the key at fault by trying each alone, since the validator names only a place in the schema.
func (s *Schema) Validate(document any) error {
	if s.resolved.Validate(document) == nil {
		return nil
	}
	var location []string
	for value := document; len(location) < locationDepth; {
		members, _ := value.(map[string]any)
		keys := slices.Sorted(maps.Keys(members))
		at := slices.IndexFunc(keys, func(key string) bool {
			return s.resolved.Validate(nest(append(location, key), members[key])) != nil
		})
		if at < 0 {
			break
		}
		location, value = append(location, keys[at]), members[keys[at]]
	}
	return &ValidationError{InstanceLocation: location, ErrorKind: kind.Invalid{}}
}

func nest(keys []string, value any) any {
	for _, key := range slices.Backward(keys) {
		value = map[string]any{key: value}
	}
	return value
}
