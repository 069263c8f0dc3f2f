package supervisor

import (
	"slices"
	"testing"
)

func TestWhatAShellAddsToTheEnvironment(t *testing.T) {
	before := "PATH=/opt/bin:/bin\x00LANG=C\x00"
	after := "PATH=/home/a/.nvm:/usr/bin:/bin:/usr/games\x00LANG=fr\x00NVM=two\nlines\x00SHLVL=2\x00logout\n"
	got := addedByShell(before + probeMark + "Welcome=1\x00\n" + probeMark + after)
	if want := []string{"PATH=/home/a/.nvm:/opt/bin:/bin", "NVM=two\nlines"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if got := addedByShell(before + probeMark + "A=1\x00"); got != nil {
		t.Errorf("a shell that never ran the command added %q", got)
	}
}
