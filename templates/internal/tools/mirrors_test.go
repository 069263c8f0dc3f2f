package tools

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// hostWith has the settings whose names have a dot as files, and the rest as variables.
func hostWith(t *testing.T, settings map[string]string) host {
	dir := t.TempDir()
	env := map[string]string{"HOME": dir}
	for name, text := range settings {
		file := filepath.Join(dir, name)
		if !strings.Contains(name, ".") {
			env[name] = text
		} else if os.MkdirAll(filepath.Dir(file), 0o700) != nil || os.WriteFile(file, []byte(text), 0o600) != nil {
			t.Fatal("cannot write", file)
		}
	}
	return host{func(name string) string { return env[name] }, filepath.Join(dir, "etc")}
}

func TestTheChannelIsTheHosts(t *testing.T) {
	for want, settings := range map[string]map[string]string{
		"conda-forge":                       {".condarc": "channels: [defaults, conda-forge]\n"},
		"https://a.test/conda-forge":        {".condarc": "\ufeff# ours\r\nchannel_alias: https://a.test/\r\n", "etc/conda/.condarc": "channel_alias: https://z.test"},
		"https://b.test/conda-forge":        {".condarc": "channel_alias: https://z.test", "CONDA_CHANNEL_ALIAS": "https://b.test"},
		"https://c.test/cloud/conda-forge":  {".condarc": "channel_alias: https://z.test\ncustom_channels:\n  conda-forge: https://c.test/cloud"},
		"https://me:pw@d.test/conda-forge/": {".config/conda/condarc": "channels:\n- https://me:${PW}@d.test/conda-forge/", "PW": "pw"},
		"https://e.test/forge":              {".mambarc": "mirrored_channels: {conda-forge: [https://e.test/forge]}"},
	} {
		if got, err := hostWith(t, settings).channel(); got != want || err != nil {
			t.Errorf("%q gives %q, %v; want %q", settings, got, err, want)
		}
	}
	if _, err := hostWith(t, map[string]string{".condarc": "channels: hunter2"}).channel(); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a broken file gives %v", err)
	}
}

func TestOnlyTheIndexIsTakenFromPip(t *testing.T) {
	for want, settings := range map[string]map[string]string{
		"":                                    {"etc/pip.conf": "[global]\ncert = /own.pem\n# index-url = https://z.test\nextra-index-url = https://z.test"},
		"index-url = https://a.test/simple\n": {".config/pip/pip.conf": "[global]\r\nindex_url: https://a.test/simple\r\n", "etc/pip.conf": "[global]\nindex-url=https://z.test"},
		"index-url = https://b.test\n":        {".pip/pip.conf": "[global]\nindex-url=https://z.test", "PIP_INDEX_URL": "https://b.test"},
	} {
		if got := string(hostWith(t, settings).pipConfig()); got != "[global]\n"+want {
			t.Errorf("%q gives %q", settings, got)
		}
	}
}
