package guest

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"sbx/internal/proto/agentproto"
)

func TestFindAccount(t *testing.T) {
	const passwd = "# old:x:7:7:::\r\ndevil:x:666:666:::\r\ndev:x:1000:100:A B:/home/dev:/bin/bash\r\nbroken\nodd:x:5:five:::\nwww:x:33:33::/var/www:/usr/sbin/nologin"
	const group = "users:x:100:dev\nhell:x:666:devil\nsudo:x:27:root,dev\r\n"
	for spec, want := range map[string]*account{
		"":           {"root", "/", "/bin/sh", 0, 0, []uint32{0, 27}},
		"dev":        {"dev", "/home/dev", "/bin/bash", 1000, 100, []uint32{100, 27}},
		"1000:hell":  {"dev", "/home/dev", "/bin/bash", 1000, 666, []uint32{666, 100, 27}},
		"www":        {"www", "/var/www", "/bin/sh", 33, 33, []uint32{33}},
		"7:8":        {"7", "/", "/bin/sh", 7, 8, []uint32{8}},
		"5:0":        {"odd", "/", "/bin/sh", 5, 0, []uint32{0}},
		"odd":        nil,
		"broken":     nil,
		"dev:absent": nil,
		"4294967295": nil, // which would leave the command running as root
	} {
		got, err := findAccount(spec, passwd, group)
		if !reflect.DeepEqual(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%q: got %+v, %v; want %+v", spec, got, err, want)
		}
	}
}

func TestFindAccountInAnyFile(t *testing.T) {
	text := rapid.StringMatching(`([a0-1]{0,2}[:::::,\n]){0,24}`)
	rapid.Check(t, func(t *rapid.T) {
		u, err := findAccount(rapid.StringMatching(`[a01]?(:[a01])?`).Draw(t, "spec"), text.Draw(t, "passwd"), text.Draw(t, "group"))
		if err == nil && (u.home == "" || u.shell == "" || u.groups[0] != u.gid) {
			t.Fatalf("incomplete: %+v", u)
		}
	})
}

func TestHostsKeepTheUsersLines(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hosts := rapid.StringMatching(`((192.0.2.1|localhost|db|#| |\r\n|\n)){0,12}`).Draw(t, "hosts")
		got := withHostname(withHostname(hosts, "parent"), "child")
		if got != withHostname(hosts, "child") || !strings.HasPrefix(got, hosts) || strings.Contains(got, "parent") {
			t.Fatalf("got %q", got)
		}
	})
}

func TestModesNeverTouchTheSpeed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		settings := unix.Termios{Cflag: unix.B38400}
		applyModes(&settings, rapid.SliceOf(rapid.Byte()).Draw(t, "modes"))
		if settings.Cflag != unix.B38400 {
			t.Fatalf("got %+v", settings)
		}
	})
}

func TestCertificatesComeAndGo(t *testing.T) {
	root := t.TempDir()
	images, first, second := encodeCert([]byte("image's")), encodeCert([]byte("first")), encodeCert([]byte("second"))
	if err := updateFile(filepath.Join(root, debianBundle), images, 0o644); err != nil {
		t.Fatal(err)
	}
	join := func(parts ...[]byte) []byte { return bytes.Join(parts, nil) }
	for _, step := range []struct{ wanted, added []byte }{
		{join([]byte("a comment\n"), first, images, first), first},
		{bytes.ReplaceAll(join(second, first), []byte("\n"), []byte("\r\n")), join(second, first)},
		{second, second},
		{nil, nil},
	} {
		if warnings := installCerts(root, step.wanted); warnings != nil {
			t.Fatal(warnings)
		}
		bundle, _ := os.ReadFile(filepath.Join(root, debianBundle))
		added, _ := os.ReadFile(filepath.Join(root, addedCertsFile))
		if !bytes.Equal(bundle, join(images, step.added)) || !bytes.Equal(added, step.added) {
			t.Errorf("for %q: the bundle is %q, and the added file %q", step.wanted, bundle, added)
		}
		if installedCertsDigest(root) != agentproto.CertsDigest(step.wanted) {
			t.Errorf("for %q: the next hello would do the work again", step.wanted)
		}
	}
}
