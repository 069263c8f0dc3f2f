package devcontainer

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
)

// order sorts features in the specification's rounds. Each round takes those
// whose dependencies are installed and that have the highest priority.
func order(features []*feature, override *node) ([]*feature, error) {
	named := func(id string) []*feature {
		name, _ := resource(id)
		return slices.DeleteFunc(slices.Clone(features), func(f *feature) bool { return !slices.Contains(f.names, name) })
	}
	priority, waits := map[*feature]int{}, map[*feature][]*feature{}
	for i, n := range override.elements() {
		matches := named(n.scalar())
		if len(matches) == 0 {
			n.warn("names a feature that is not installed")
		}
		for _, f := range matches {
			priority[f] = max(priority[f], len(override.elements())-i)
		}
	}
	for _, f := range features {
		waits[f] = slices.Clone(f.needs)
		for _, id := range f.metadata.get("installsAfter").texts() {
			waits[f] = append(waits[f], slices.DeleteFunc(named(id), func(other *feature) bool { return other == f })...)
		}
	}

	var sorted []*feature
	for left := slices.Clone(features); len(left) > 0; {
		round := slices.DeleteFunc(slices.Clone(left), func(f *feature) bool {
			return slices.ContainsFunc(waits[f], func(other *feature) bool { return slices.Contains(left, other) })
		})
		if len(round) == 0 {
			return nil, circular(left)
		}
		first := slices.MaxFunc(round, func(a, b *feature) int { return priority[a] - priority[b] })
		round = slices.DeleteFunc(round, func(f *feature) bool { return priority[f] < priority[first] })
		slices.SortFunc(round, compareFeatures)
		sorted = append(sorted, round...)
		left = slices.DeleteFunc(left, func(f *feature) bool { return slices.Contains(round, f) })
	}
	return sorted, nil
}

func circular(left []*feature) error {
	var ids []string
	for _, f := range left {
		ids = append(ids, f.id)
	}
	return problem.New(problem.Invalid, "these features wait for each other: %.600s", strings.Join(ids, ", ")).
		Next("break the circle in their dependsOn or installsAfter")
}

func compareFeatures(a, b *feature) int {
	nameA, versionA := resource(a.id)
	nameB, versionB := resource(b.id)
	return cmp.Or(
		strings.Compare(nameA, nameB),
		slices.Compare(age(versionA), age(versionB)),
		len(b.options)-len(a.options),
		slices.Compare(slices.Sorted(maps.Keys(a.options)), slices.Sorted(maps.Keys(b.options))),
		slices.Compare(envvar.List(a.options), envvar.List(b.options)),
		strings.Compare(a.content, b.content),
	)
}

// age orders versions by their numbers, with words such as latest after all of them.
func age(version string) (numbers []uint64) {
	for part := range strings.SplitSeq(version, ".") {
		number, err := strconv.ParseUint(part, 10, 32)
		if err != nil {
			number = 1 << 32
		}
		numbers = append(numbers, number)
	}
	return numbers
}
