package e2b

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

func TestAnyNameOnAVolumeIsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name, target := rapid.StringMatching("[a \n1%]{1,6}").Draw(t, "name"), rapid.StringMatching("[a/\n]{1,6}").Draw(t, "target")
		entries, err := parseEntries(fmt.Sprintf("41ed 0 0 9 1 2 3 .//\na1ff 7 8 9 1 2 3 ./%s//\n\x00./%[1]s\x00%s\n", name, target))
		if err != nil || len(entries) != 2 || entries[0].Path != "/" {
			t.Fatal(entries, err)
		}
		if e := entries[1]; e.Name != name || e.Target != target || e.Type != "symlink" || e.Mode != 0o777 || e.UID != 7 {
			t.Fatalf("got %+v", e)
		}
	})
}
