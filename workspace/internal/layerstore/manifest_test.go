package layerstore

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/pkg/api"
)

func hostileFiles() map[string]string {
	layer := func(window string) string {
		return `{"window":` + window + `,"bytes":4096,"sha256":"` + strings.Repeat("a", 64) + `"}`
	}
	return map[string]string{
		"a path upwards":        `{"path":"../x"}`,
		"an absolute path":      `{"path":"/etc/x"}`,
		"a volume's tag":        `{"path":"disk/volume-0/tag.json"}`,
		"a path twice":          `{"path":"disk/x"},{"path":"disk/x"}`,
		"a file as a directory": `{"path":"disk"},{"path":"disk/x"}`,
		"a negative length":     `{"path":"x","length":-1}`,
		"a huge record":         `{"path":"x.json","length":99999999}`,
		"data that is short":    `{"path":"x","length":5}`,
		"a window past the end": `{"path":"x","length":9000,"layers":[` + layer("1") + `]}`,
		"a window twice":        `{"path":"x","length":9000,"layers":[` + layer("0") + "," + layer("0") + `]}`,
		"a key for a digest":    `{"path":"x","length":9000,"layers":[{"bytes":4096,"sha256":"../../other"}]}`,
	}
}

func TestAHostileManifestIsRefused(t *testing.T) {
	if _, err := decodeManifest(pack([]byte(`{"format":1,"files":[{"path":"disk/x"}]}`))); err != nil {
		t.Fatal(err)
	}
	for what, files := range hostileFiles() {
		if _, err := decodeManifest(pack([]byte(`{"format":1,"files":[` + files + `]}`))); err == nil {
			t.Errorf("%s was taken", what)
		}
	}
}

func FuzzManifest(f *testing.F) {
	for _, files := range hostileFiles() {
		f.Add(`{"format":1,"files":[` + files + `]}`)
	}
	f.Add(`{"format":1,"files":[{"path":"disk/x"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		m, err := decodeManifest(pack([]byte(text)))
		for i := 0; err == nil && i < len(m.Files); i++ {
			if !filepath.IsLocal(m.Files[i].Path) {
				t.Fatalf("%q leaves the machine", m.Files[i].Path)
			}
		}
	})
}

func TestASealOpensOnlyWithItsKeyAndItsFiles(t *testing.T) {
	key, secret := noise(1, 32), []byte("hunter2-hunter2")
	m := &Manifest{Files: []File{{Path: "disk/x"}}, About: []byte(`{"name":"<a>"}`)}
	m.Seal(key, secret)
	packed, err := m.encode()
	must(t, err)
	for what, change := range map[string]func(*Manifest) []byte{
		"nothing":     func(*Manifest) []byte { return key },
		"the key":     func(*Manifest) []byte { return noise(2, 32) },
		"a file":      func(m *Manifest) []byte { m.Files[0].Executable = true; return key },
		"the records": func(m *Manifest) []byte { m.About = []byte(`{"name":"b"}`); return key },
	} {
		read, err := decodeManifest(packed)
		must(t, err)
		if got, ok := read.Unseal(change(read)); ok != (what == "nothing") || ok && !bytes.Equal(got, secret) || bytes.Contains(read.Sealed, secret) {
			t.Errorf("with %s changed, it gives %q", what, got)
		}
	}
}

func TestAnAddressStaysInItsStore(t *testing.T) {
	part := rapid.SampledFrom([]string{"b", "a b", "ü", "..", ".", "", ownDir, "workspaces", "layers", "backup-1", "%2e", "x\n"})
	rapid.Check(t, func(t *rapid.T) {
		text := scheme + strings.Join(rapid.SliceOfN(part, 1, 6).Draw(t, "parts"), "/")
		if a, err := ParseAddress(text); err == nil && (a.String() != text || filepath.Clean(a.key(a.below)) != a.key(a.below) || strings.HasPrefix(a.below, layersDir)) {
			t.Fatalf("%q became %q, at %q", text, a, a.key(a.below))
		}
		if p, err := ParsePlace(text); err == nil {
			made := p.NewCopy("id", api.StoredBackup)
			if back, err := ParseAddress(made.String()); back != made || back.Kind() != api.StoredBackup || back.WorkspaceID() != "id" {
				t.Fatalf("%q came back as %q: %v", made, back, err)
			}
		}
	})
}
