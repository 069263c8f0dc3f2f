package doctor

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sbx/internal/sys/apparmor"
	"sbx/pkg/api"
)

func TestAppArmorIsFixedOnlyWhereItStopsADriver(t *testing.T) {
	stopped := api.Check{Name: "gvisor", Remedy: apparmor.Remedy()}
	for want, checks := range [][]api.Check{{{Name: "gvisor", Remedy: "something else"}}, {stopped, stopped}} {
		fixes, err := Fixes(api.Diagnosis{Checks: checks}, "/opt/sbx")
		if err != nil || len(fixes) != want || want > 0 && !strings.Contains(fixes[0].Script, "/etc/apparmor.d/opt.sbx") {
			t.Errorf("got %v, %v", fixes, err)
		}
	}
}

func TestAFixRunsAsShownAndOnlyAfterAYes(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	if err := os.WriteFile(filepath.Join(dir, "sudo"), []byte("#!/bin/sh\nexec \"$@\"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	fix := Fix{Script: `printf '%s\n' "did $((1+1))"`}
	if out, err := exec.Command("sh", "-c", fix.String()).Output(); err != nil || string(out) != "did 2\n" {
		t.Errorf("%s printed %q: %v", fix, out, err)
	}
	for answer, want := range map[string]bool{"y\n": true, " YES\r\n": true, "\n": false, "": false, "no\n": false} {
		var out strings.Builder
		ran, err := fix.Offer(t.Context(), bufio.NewReader(strings.NewReader(answer)), &out)
		if err != nil || ran != want || strings.Contains(out.String(), "did 2") != want || !strings.Contains(out.String(), fix.String()) {
			t.Errorf("after %q it printed %q: %v", answer, &out, err)
		}
	}
}
