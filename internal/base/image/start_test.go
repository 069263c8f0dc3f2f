package image

import (
	"maps"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
)

func TestAStartSurvivesItsLabels(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		command := rapid.StringMatching(`([!-~]([ -~\n]*[!-~])?)?`)
		want := Start{Command: command.Draw(t, "command"), Ready: command.Draw(t, "ready")}
		want.Ports = append(want.Ports, rapid.SliceOfNDistinct(rapid.IntRange(1, 65535), 0, maxPorts, rapid.ID).Draw(t, "ports")...)
		if got, err := StartOf(want.Labels()); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

func TestAStartOverAnother(t *testing.T) {
	for _, c := range []struct{ over, want Start }{
		{Start{}, Start{"old", "check", []int{80, 443}}},
		{Start{Ready: "true"}, Start{"old", "true", []int{80, 443}}},
		{Start{Command: "new"}, Start{Command: "new"}},
	} {
		labels := map[string]string{StartLabel: "old", ReadyLabel: "check", PortsLabel: " 80, 443 80"}
		maps.Copy(labels, c.over.Labels())
		if got, err := StartOf(labels); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%v gives %v, %v", c.over, got, err)
		}
	}
}

func TestABadStartIsRefused(t *testing.T) {
	for _, labels := range []map[string]string{
		{PortsLabel: "0"}, {PortsLabel: "65536"}, {PortsLabel: "-1"}, {PortsLabel: "http"},
		{StartLabel: "a\x00"}, {ReadyLabel: strings.Repeat("a", int(maxCommandBytes)+1)},
	} {
		if _, err := StartOf(labels); !problem.Is(err, problem.Invalid) {
			t.Errorf("%.40q gives %v", labels, err)
		}
	}
}
