package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

func TestDemandingAVirtualMachineRefusesGVisor(t *testing.T) {
	h := rig.New(t, "SBX_DRIVER=gvisor")
	h.Sbx("create", "box")
	h.Sbx("snapshot", "box", "snap")
	rig.Equal(t, "isolation", h.Info("box").Isolation, "gvisor")
	config := filepath.Join(h.Dir, "config.toml")
	rig.Must(t, os.WriteFile(config, []byte("isolation = \"vm\"\r\n"), 0o600))
	strict := h.With("SBX_CONFIG=" + config)
	strict.Refused(1, "demands a virtual machine", "create", "no")
	strict.Refused(1, "demands a virtual machine", "create", "no", "--from", "snap")
	h.Refused(1, "demands a virtual machine", "create", "no", "--isolation", "microvm")
	strict.Sbx("create", "yes", "--isolation", "any")
	strict.Sbx("create", "same", "--isolation", "gvisor")
	if r := h.Try("create", "no", "--isolation", "virtual"); r.Code == 0 || !strings.Contains(r.Stderr, "any or vm") {
		t.Fatal(r)
	}
	doctor := strict.With("SBX_DRIVER=auto").Try("doctor")
	if strings.Contains(doctor.Stdout, "will use gvisor") || !strings.Contains(doctor.Stdout, "driver") {
		t.Fatal(doctor)
	}
}

// The limit on user namespaces is itself kept for each namespace, so this changes nothing of the host.
func TestWithoutNamespacesAutoNamesTheFasterSetting(t *testing.T) {
	h := rig.New(t, "SBX_DRIVER=auto")
	r := h.Start(h.Tool(rig.Need(t, "unshare"), "--map-root-user", "sh", "-c",
		`echo 0 >/proc/sys/user/max_user_namespaces && exec "$0" doctor`, h.Program))()
	if strings.Contains(r.Stdout, "will use gvisor") || !strings.Contains(r.Stdout, "sysctl user.max_user_namespaces=") {
		t.Fatal(r)
	}
}

// TestRealWorkUnderGVisor builds and tests lz4 and simplejson, both as Debian ships them.
func TestRealWorkUnderGVisor(t *testing.T) {
	rig.Long(t)
	h := rig.New(t, "SBX_DRIVER=gvisor")
	h.Sbx("create", "box")
	h.Sh("box", `cd; for f in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
			test ! -f "$f" || sudo sed -i -e 's/^Types: deb$/& deb-src/' -e '/^deb /{p;s/^deb /deb-src /}' "$f"; done
		sudo apt-get update -q
		sudo apt-get install -qy --no-install-recommends gcc libc6-dev make python3 python3-simplejson nodejs
		apt-get source -q --download-only lz4; mkdir lz4 python; tar -C lz4 --strip-components 1 -xf lz4_*.orig.tar.*
		cp -r /usr/lib/python3/dist-packages/simplejson python`)
	h.Expect("box", `node -e 'require("fs").promises.readFile("/etc/hostname", "utf8").then(s => console.log(s.trim()))'`, "box")
	h.Sh("box", "cd ~/python; python3 -m compileall -qf .; python3 -m unittest discover -s simplejson/tests -t . 2>log; grep -E 'Ran [0-9]{3} tests' log")

	h.Sh("box", "cd ~/lz4; (make -j2 lz4 CFLAGS=-O1; echo $? >done) >log 2>&1 &")
	h.Eventually("the compiler is at work", func() bool { return h.Sh("box", "find ~/lz4 -name '*.o' | head -1; true") != "" })
	h.Sbx("fork", "box", "twin")
	h.Expect("twin", "cd ~/lz4; test ! -e done && pgrep -c make | sed 's/^[1-9].*/midway/'", "midway")
	const finish = "cd ~/lz4; until test -s done; do sleep 0.2; done; cat done; sha256sum programs/lz4"
	want := h.Sh("box", finish)
	if !strings.HasPrefix(want, "0\n") {
		t.Fatalf("the build ended with %s\n%s", want, h.Sh("box", "cat ~/lz4/log"))
	}
	h.Expect("twin", finish, want)
	h.Sh("twin", "cd ~/lz4; make check CFLAGS=-O1")
}
