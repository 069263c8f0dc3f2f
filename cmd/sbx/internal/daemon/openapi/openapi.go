// Package openapi describes routes as an OpenAPI 3.1 document, with schemas inferred from their Go types.
package openapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"sbx/cmd/sbx/internal/principal"
	"sbx/pkg/api"
)

// An Operation is one route.
type Operation struct {
	// Pattern is as for an [http.ServeMux], with its method.
	Pattern, ID, Summary string
	Parameters           []Parameter
	// Request and Result are nil for none.
	Request, Result reflect.Type
	// Upload and Download are the media types of bodies that are not JSON.
	Upload, Download string
	// Upgrades says that the connection becomes a session.
	Upgrades bool
	// Public needs no token.
	Public bool
	// Access says which tokens may call it.
	Access principal.Access
}

// A Parameter is in the query, unless it says otherwise.
type Parameter struct {
	Name, Type, About string
	Header, Required  bool
}

type object = map[string]any

// Document describes operations, any of which may fail with the type failure.
func Document(about string, failure reflect.Type, operations []Operation) ([]byte, error) {
	d := describer{schemas: object{}}
	paths := map[string]object{}
	failed := object{"description": "A failure.", "content": d.content("application/json", failure, false)}
	for _, op := range operations {
		method, path, _ := strings.Cut(op.Pattern, " ")
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][strings.ToLower(method)] = d.operation(op, path)
	}
	text, err := json.MarshalIndent(object{
		"openapi": "3.1.0", "info": object{"title": "sbx", "version": "1", "description": about},
		"paths": paths, "security": []object{{"token": []string{}}, {}},
		"components": object{
			"schemas": d.schemas, "responses": object{"Failure": failed},
			"securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}},
		},
	}, "", " ")
	return append(text, '\n'), errors.Join(d.err, err)
}

type describer struct {
	schemas object
	err     error
}

func (d *describer) operation(op Operation, path string) object {
	parameters := []object{}
	for part := range strings.SplitSeq(path, "/") {
		if name, ok := strings.CutPrefix(part, "{"); ok {
			parameters = append(parameters, object{"name": strings.TrimSuffix(name, "}"), "in": "path", "required": true, "schema": object{"type": "string", "minLength": 1}})
		}
	}
	for _, p := range op.Parameters {
		in := map[bool]string{true: "header", false: "query"}[p.Header]
		parameters = append(parameters, object{"name": p.Name, "in": in, "required": p.Required, "description": p.About, "schema": object{"type": p.Type}})
	}
	failure := object{"$ref": "#/components/responses/Failure"}
	responses := object{"4XX": failure, "5XX": failure}
	switch {
	case op.Upgrades:
		responses["101"] = object{"description": "The connection is now a session."}
	case op.Download != "":
		responses["200"] = object{"description": "Success.", "content": d.content(op.Download, op.Result, false)}
	default:
		responses["200"] = object{"description": "Success.", "content": d.content("application/json", cmp.Or(op.Result, reflect.TypeFor[struct{}]()), false)}
	}
	described := object{"operationId": op.ID, "summary": op.Summary, "parameters": parameters, "responses": responses}
	if op.Request != nil || op.Upload != "" {
		described["requestBody"] = object{"content": d.content(cmp.Or(op.Upload, "application/json"), op.Request, true)}
	}
	if op.Public {
		described["security"] = []object{}
	}
	return described
}

// content describes a body. For a stream of JSON lines, t is the type of a line.
func (d *describer) content(mediaType string, t reflect.Type, request bool) object {
	switch {
	case t == nil:
		return object{mediaType: object{"schema": object{"type": "string", "format": "binary"}}}
	case mediaType != "application/json":
		return object{mediaType: object{"x-itemSchema": d.schema(t, request)}}
	}
	return object{mediaType: object{"schema": d.schema(t, request)}}
}

func (d *describer) schema(t reflect.Type, request bool) any {
	if t.Kind() == reflect.Slice {
		return object{"type": "array", "items": d.schema(t.Elem(), request)}
	}
	bytes := &jsonschema.Schema{Type: "string", ContentEncoding: "base64"}
	s, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[time.Time](): {Type: "string", Format: "date-time"},
		reflect.TypeFor[[]byte]():    bytes,
		reflect.TypeFor[api.Argv](): {Types: []string{"null", "array"}, Items: &jsonschema.Schema{AnyOf: []*jsonschema.Schema{
			{Type: "string"}, {Type: "object", Properties: map[string]*jsonschema.Schema{"base64": bytes}},
		}}},
	}})
	if err != nil {
		d.err = errors.Join(d.err, err)
		return nil
	}
	if !request {
		leaveOpen(s)
	}
	if t.Name() == "" {
		return s
	}
	d.schemas[t.Name()] = s
	return object{"$ref": "#/components/schemas/" + t.Name()}
}

// leaveOpen lets a later version add fields to a reply.
func leaveOpen(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Not != nil {
		s.AdditionalProperties = nil
	}
	leaveOpen(s.Items)
	for _, property := range s.Properties {
		leaveOpen(property)
	}
}
