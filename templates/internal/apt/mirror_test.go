package apt

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestDebianMirrors(t *testing.T) {
	const signed = "Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\n"
	for name, c := range map[string]struct {
		files map[string]string
		want  []string
	}{
		"one-line, with BOM, CRLF and comments": {
			map[string]string{"sources.list": "\ufeffdeb http://m.test/debian/ bookworm main contrib # ours\r\n" +
				"# deb http://old.test/debian bookworm-updates main\r\ndeb-src http://src.test/debian bookworm-updates main\r\n" +
				"deb\t[ arch=amd64 check-valid-until=no ]\thttps://s.test/sec bookworm-security main\r\n"},
			[]string{"http://m.test/debian bookworm false", "https://s.test/sec bookworm-security true"},
		},
		"deb822 of another release": {
			map[string]string{"sources.list.d/debian.sources": "Types: deb\nURIs: http://off.test/debian\nSuites: trixie\nComponents: main\nEnabled: no\n" + signed +
				"\ntypes: deb-src deb\n# URIs: http://old.test\nURIs: http://m.test/debian\nSuites: trixie\n trixie-updates\nComponents: main\n" + signed},
			[]string{"http://m.test/debian bookworm false", "http://m.test/debian bookworm-updates false"},
		},
		"vendors come first": {
			map[string]string{
				"sources.list.d/a.list": "deb http://php.test/php bookworm main\ndeb http://web.test/debian bookworm nginx\n" +
					"deb [signed-by=/etc/apt/keyrings/v.gpg] http://vendor.test/debian bookworm main\ndeb http://db.test/debian bookworm-pgdg main\n",
				"sources.list.d/b.list": "deb http://m.test/proxy bookworm main\ndeb http://m.test/proxy bookworm-updates main\n",
			},
			[]string{"http://m.test/proxy bookworm false", "http://m.test/proxy bookworm-updates false"},
		},
		"a cloud image's list of mirrors": {
			map[string]string{
				"sources.list.d/debian.sources": "Types: deb\nURIs: mirror+file://ETC/mirrors\nSuites: bookworm\nComponents: main\n",
				"mirrors":                       "# nearest first\nhttps://near.test/debian\tpriority:1\nhttps://far.test/debian\n",
			},
			[]string{"https://near.test/debian bookworm false"},
		},
		"Ubuntu with vendors": {
			map[string]string{
				"sources.list":                "deb http://u.test/ubuntu noble main\ndeb http://u.test/ubuntu noble-security main\n",
				"sources.list.d/browser.list": "deb [arch=amd64] https://browser.test/deb/ stable main\n",
				"sources.list.d/x.list.save":  "deb http://m.test/debian bookworm main\n",
			},
			nil,
		},
		"nothing that a guest could reach": {
			map[string]string{"sources.list": "deb cdrom:[Debian 12]/ bookworm main\ndeb file:/srv/debian bookworm main\ndeb http://s.test/sec bookworm-security main\n"},
			nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			etc := t.TempDir()
			if err := os.Mkdir(filepath.Join(etc, "sources.list.d"), 0o700); err != nil {
				t.Fatal(err)
			}
			for file, text := range c.files {
				if err := os.WriteFile(filepath.Join(etc, file), []byte(strings.ReplaceAll(text, "ETC", etc)), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			var got []string
			for _, m := range debianMirrors(readSources(etc)) {
				got = append(got, fmt.Sprint(m.url, " ", m.suite, " ", m.frozen))
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestBothFormatsGiveTheSameSources(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringMatching(`[a-z][a-z0-9-]{0,8}`)
		space := rapid.SampledFrom([]string{" ", "\t", "  "}).Draw(t, "space")
		end := rapid.SampledFrom([]string{"\n", "\r\n", " \n", "\n# a remark\n"}).Draw(t, "end")
		var list, deb822 string
		var want []string
		for range rapid.IntRange(0, 4).Draw(t, "count") {
			uri, suite, key := "http://"+word.Draw(t, "host")+".test/d", word.Draw(t, "suite"), "/"+word.Draw(t, "key")
			components := rapid.SliceOfN(word, 1, 3).Draw(t, "components")
			list += strings.Join(append([]string{"deb", "[signed-by=" + key + "]", uri, suite}, components...), space) + end
			deb822 += strings.Join([]string{"Types:" + space + "deb", "URIs: " + uri, "Suites:", space + suite,
				"Components: " + strings.Join(components, space), "Signed-By: " + key, "", ""}, end)
			want = append(want, fmt.Sprintln(uri, suite, components, key))
		}
		for format, sources := range map[string][]source{"one-line": parseList(list), "deb822": parseDeb822(deb822)} {
			var got []string
			for _, s := range sources {
				got = append(got, fmt.Sprintln(s.uri, s.suite, s.components, s.options["signed-by"]))
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%s: got %q, want %q", format, got, want)
			}
		}
	})
}

func TestAnyTextGivesWellFormedSourcesWithoutPasswords(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"deb ", "deb http://u:secret@m.test/debian bookworm main", "[", "]", "#", "\n", "\r", " ", ":", `"`,
		"Types: deb\nSuites: sid\nComponents: main\nURIs: https://u:secret@m.test/", "%20", "\x00", " main\n"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(pieces).Draw(t, "text"), "")
		mirrors := debianMirrors(append(parseList(text), parseDeb822(text)...))
		sources, _ := render(mirrors, false, Keyring)
		again := parseList(sources)
		if len(again) != len(mirrors) {
			t.Fatalf("%d mirrors were written as %q", len(mirrors), sources)
		}
		for _, s := range again {
			if u, ok := parseURL(s.uri); !ok || u.User != nil || s.suite != Release {
				t.Fatalf("wrote %q", sources)
			}
		}
	})
}

func TestNetworkConfigLeavesOutTheHostsHooks(t *testing.T) {
	config, frozen := networkConfig(`Acquire::http "";
Acquire::http::Proxy "http://proxy.test:3128";
Acquire::https::Proxy::m.test "DIRECT";
Acquire::Check-Valid-Until "false";
Acquire::AllowInsecureRepositories "1";
DPkg::Post-Invoke:: "etckeeper commit";
`)
	for text, want := range map[string]bool{"proxy.test:3128": true, `m.test "DIRECT";`: true, "Insecure": false, "etckeeper": false} {
		if strings.Contains(config, text) != want {
			t.Errorf("has %s: want %v, in\n%s", text, want, config)
		}
	}
	if !frozen {
		t.Error("Check-Valid-Until was missed")
	}
}
