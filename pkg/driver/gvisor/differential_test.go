package gvisor

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/kernelprobe"
)

// unlikeLinux has what the guest says where docs/internals/gvisor.md lists a difference.
var unlikeLinux = map[string]string{
	"namespaces: listing ipc":       "0 1 0 ok",
	"proc: page faults":             "0 ok",
	"proc: rarer files":             "no smaps_rollup no wchan no NSpid no Umask no Cpus_allowed ok",
	"ptrace: a watchpoint on reads": "EINVAL",
}

func TestTheGuestBehavesAsTheHostsLinux(t *testing.T) {
	var host, guest map[string]string
	printed, err := kernelprobe.OnHost("observe").Output()
	must(t, err, json.Unmarshal(printed, &host))
	_, g := newBench(t, driver.Shape{})
	must(t, json.Unmarshal([]byte(g.Sh(kernelprobe.InGuest("observe"))), &guest))
	if len(host) < 100 || len(guest) != len(host) {
		t.Fatalf("%d observations on the host, and %d in the guest", len(host), len(guest))
	}
	for _, name := range slices.Sorted(maps.Keys(host)) {
		want, differs := unlikeLinux[name]
		if !differs {
			want = host[name]
		}
		switch {
		case strings.HasPrefix(host[name], kernelprobe.Broken):
			t.Errorf("%s, on the host: %s", name, host[name])
		case guest[name] != want:
			t.Errorf("%s\n got %s\nwant %s", name, guest[name], want)
		default:
			t.Logf("%s: %s", name, want)
		}
	}
}
