package apt

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
)

func TestOutputBecomesProgress(t *testing.T) {
	var got []string
	out := output{step: "Fetching", report: func(e progress.Event) { got = append(got, fmt.Sprintf("%s %d/%d", e.Step, e.Done, e.Total)) }}
	for _, line := range lines(`Get:1 http://m.test/debian bookworm InRelease [151 kB]
dlstatus:1:41.6667:Retrieving file 1 of 3
0 upgraded, 2 newly installed, 0 to remove and 0 not upgraded.
Get:1 http://m.test/debian bookworm/main amd64 dash amd64 0.5 [91 kB]
Preparing to unpack .../dash.deb ...
Unpacking dash (0.5) ...
0 upgraded, 1 newly installed, 0 to remove and 0 not upgraded.
Unpacking git (2.39) ...
Setting up git (2.39) ...
Setting up git (2.39) ...`) {
		out.read(line)
	}
	want := []string{"Fetching 41/100", "Downloading the core system 1/2", "Installing the core system 1/4",
		"Installing the tools 1/2", "Installing the tools 2/2", "Installing the tools 2/2"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFullDiskIsNamedAsSuch(t *testing.T) {
	out := output{report: func(progress.Event) {}}
	out.read("dpkg: error processing archive /a.deb (--unpack):")
	out.read(" cannot copy extracted data: failed to write (No space left on device)")
	if code, hint := advise(out.complaints); code != problem.NoRoom || !strings.Contains(hint, "TMPDIR") {
		t.Errorf("got %s, %q", code, hint)
	}
}

func TestPresentable(t *testing.T) {
	if got := presentable("proxy http://me:p@ss@proxy.test/ said \x1b[2Jno"); got != "proxy http://proxy.test/ said  [2Jno" {
		t.Errorf("got %q", got)
	}
}
