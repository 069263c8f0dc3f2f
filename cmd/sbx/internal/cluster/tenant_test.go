package cluster

import (
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/pkg/api"
)

func TestAQuotaSurvivesItsSpecToTheByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := func(name string) int64 {
			return rapid.Int64Range(0, 1<<19).Draw(t, name) << rapid.IntRange(0, 40).Draw(t, "shift")
		}
		want := api.Quota{
			Max:    api.Resources{Workspaces: rapid.IntRange(0, 99).Draw(t, "workspaces"), CPUs: 3, MemoryBytes: size("memory"), DiskBytes: size("disk")},
			Egress: api.Egress{Allow: []string{"a.test"}, Deny: []string{"b.test"}, HostPorts: []uint16{5}, BandwidthBytes: 1025, MaxConnections: 7},
		}
		if got, err := SpecOf(want).Quota(); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%+v came back as %+v, %v", want, got, err)
		}
	})
}

func TestASpecThatMeansNothingNamesItsField(t *testing.T) {
	for cause, spec := range map[string]TenantSpec{
		"maxMemory": {MaxMemory: "lots"}, "maxDisk": {MaxDisk: "5"}, "--max-cpus": {MaxCPUs: -1},
		"egress mode": {Egress: "some"}, "contradicts": {Egress: "public", Allow: []string{"a.test"}},
	} {
		if _, err := spec.Quota(); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%+v gives %v", spec, err)
		}
	}
}
