package cluster

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The API server drops, with no error, a field that the definition lacks.
func TestTheChartDefinesEachFieldOfASpec(t *testing.T) {
	for file, spec := range map[string]reflect.Type{"crd-workspace.yaml": reflect.TypeFor[WorkspaceSpec](), "crd-tenant.yaml": reflect.TypeFor[TenantSpec]()} {
		text, err := os.ReadFile("../../../../packaging/helm/sbx/templates/" + file)
		if err != nil {
			t.Fatal(err)
		}
		_, schema, _ := strings.Cut(string(text), "\n            spec:\n")
		schema, _, _ = strings.Cut(schema, "\n            status:\n")
		var defined, used []string
		for _, match := range regexp.MustCompile(`(?m)^ {16}(\w+):`).FindAllStringSubmatch(schema, -1) {
			defined = append(defined, match[1])
		}
		for field := range spec.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			used = append(used, name)
		}
		slices.Sort(defined)
		if slices.Sort(used); !slices.Equal(defined, used) {
			t.Errorf("%s defines %v; %s has %v", file, defined, spec, used)
		}
	}
}
