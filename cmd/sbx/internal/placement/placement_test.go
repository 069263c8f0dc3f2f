package placement

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/units"
)

func fleet(count int) (nodes []cluster.Node) {
	for i := range count {
		nodes = append(nodes, cluster.Node{Name: fmt.Sprint("n", i), Live: true, Heard: time.Unix(1, 0), Report: cluster.Report{
			CPUModel: "a", CPUs: 16, MemoryBytes: 64 * units.GiB, FreeMemoryBytes: 64 * units.GiB, FreeDiskBytes: units.TiB,
		}})
	}
	return nodes
}

func TestPreferences(t *testing.T) {
	for name, c := range map[string]struct {
		want   Want
		change func(p *Placer, nodes []cluster.Node)
	}{
		"the layers":                {Want{Has: []string{"n7"}}, nil},
		"the layers that it took":   {Want{Layers: "x"}, func(p *Placer, _ []cluster.Node) { p.Took("n7", "x") }},
		"the CPU before the layers": {Want{Has: []string{"n1"}, CPUModel: "b"}, func(_ *Placer, n []cluster.Node) { n[7].CPUModel = "b" }},
		"the only one with room": {Want{Has: []string{"n1"}}, func(_ *Placer, n []cluster.Node) {
			for i := range n {
				n[i].FreeMemoryBytes = map[bool]int64{true: units.GiB}[i == 7]
			}
		}},
	} {
		p, nodes := New(), fleet(40)
		if c.change != nil {
			c.change(p, nodes)
		}
		if n, _ := p.Choose(nodes, c.want); n.Name != "n7" {
			t.Errorf("%s: chose %s", name, n.Name)
		}
	}
}

func TestABurstIsSpreadBeforeAnyNodeReports(t *testing.T) {
	for _, want := range []Want{{}, {Has: []string{"n0"}}} {
		p, nodes, taken := New(), fleet(10), map[string]int{}
		for range 1000 {
			n, _ := p.Choose(nodes, want)
			taken[n.Name]++
		}
		if counts := slices.Collect(maps.Values(taken)); slices.Min(counts) < 80 || slices.Max(counts) > 140 || len(counts) < 10 {
			t.Errorf("with %+v: %v", want, taken)
		}
	}
}

func TestOnlyOpenNodesAreChosen(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := fleet(rapid.IntRange(0, 8).Draw(t, "nodes"))
		want := Want{Key: rapid.SampledFrom([]string{"", "k", "l"}).Draw(t, "key"), Has: []string{"n0"}, Not: []string{"n1"}, CPUModel: "b"}
		var open []string
		for i := range nodes {
			n := &nodes[i]
			n.Live, n.Draining, n.FreeMemoryBytes = rapid.Bool().Draw(t, "live"), rapid.Bool().Draw(t, "draining"), rapid.Int64Range(0, units.GiB).Draw(t, "free")
			if n.Live && !n.Draining && i != 1 {
				open = append(open, n.Name)
			}
		}
		n, found := New().Choose(nodes, want)
		if found != (len(open) > 0) || found && !slices.Contains(open, n.Name) {
			t.Fatalf("chose %q of %v", n.Name, open)
		}
		slices.Reverse(nodes)
		if other, _ := New().Choose(nodes, want); want.Key != "" && other.Name != n.Name {
			t.Fatalf("two routers chose %s and %s for one key", n.Name, other.Name)
		}
	})
}

func TestANodeThatGoesMovesOnlyItsOwnKeys(t *testing.T) {
	nodes := fleet(10)
	for i := range 100 {
		key := strconv.Itoa(i)
		want := slices.DeleteFunc(Rank(nodes, key), func(name string) bool { return name == "n0" })
		if got := Rank(nodes[1:], key); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}
