// Apicheck fails if the packages outside internal folders have changed in a way
// that could break a program written for the release. Run it in the module's root:
//
//	apicheck FILE          compares the module with the API recorded in FILE
//	apicheck -record FILE  records the module's API, as at a release
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
)

// accepted are the changes that apidiff reports, but that no importer can meet.
var accepted = []string{
	// Its parameter has a type that only gitsync can name.
	"gitsync_internal_broker_Source.OpenLFS: removed",
}

func main() {
	log.SetFlags(0)
	record := flag.Bool("record", false, "write the file")
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: apicheck [-record] FILE")
	}
	if err := run(flag.Arg(0), *record); err != nil {
		log.Fatal(err)
	}
}

func run(file string, record bool) error {
	m, err := load(".")
	if err != nil {
		return err
	}
	if record {
		return os.WriteFile(file, []byte(flatten(m)), 0o644)
	}
	released, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	found, err := breaks(string(released), m)
	if len(found) > 0 {
		return fmt.Errorf("these changes break the released API (a_b_C is C in the package a/b):\n%s", strings.Join(found, "\n"))
	}
	return err
}

// breaks lists the incompatible changes since an API was recorded.
func breaks(released string, m *module) (found []string, err error) {
	before, err := m.check(released)
	if err != nil {
		return nil, fmt.Errorf("the released API: %w", err)
	}
	now, err := m.check(flatten(m))
	if err != nil {
		return nil, fmt.Errorf("the present API: %w", err)
	}
	for _, change := range apidiff.Changes(before, now).Changes {
		if !change.Compatible && !slices.Contains(accepted, change.Message) {
			found = append(found, change.Message)
		}
	}
	return found, nil
}
