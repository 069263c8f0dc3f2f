package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testforge"
	ti "sbx/internal/testkit/testimage"
	"sbx/pkg/api"
)

// Each folder of testdata/formats is what one version stored, with what its
// CLI printed of that. None is ever changed. When a format changes, add one:
//
//	SBX_TEST_RECORD=2 go test ./e2e -run TestRecordFormats

// reports are the commands that describe the stored state.
func reports() []string {
	return []string{
		"ls", "info kept", "snapshot ls", "volume ls", "token ls", "secret ls", "key ls", "egress kept", "git status kept", "ttl kept",
	}
}

// actions are those whose results differ each time in all but their form.
func actions() []string {
	return []string{
		"version", "doctor", "doctor --state", "df", "daemon status", "template ls", "ssh-config", "resume kept", "ports kept", "url kept 80",
		"resize kept --memory 1G", "snapshot kept again", "snapshot restore kept again", "fork kept child", "create new --from s", "pause kept", "stop kept",
		"volume create new", "token create new", "snapshot import s.sbx imported", "run --from s -- /none",
	}
}

func printed(h *rig.Host, commands []string) map[string]any {
	all := map[string]any{}
	for _, command := range commands {
		before, after, _ := strings.Cut(command, " -- ")
		args := append(strings.Fields(before), "--json")
		if after != "" {
			args = append(args, "--", after)
		}
		var value any
		if r := h.Try(args...); json.Unmarshal([]byte(r.Stdout), &value) != nil {
			h.T.Fatal(r)
		}
		all[command] = value
	}
	return all
}

const nullForm = "<nil>"

// formOf keeps the names and the types of a JSON value, and the first item of each array.
func formOf(value any) any {
	switch value := value.(type) {
	case map[string]any:
		form := map[string]any{}
		for key, inner := range value {
			// These are there only on some hosts.
			if key != "remedy" {
				form[key] = formOf(inner)
			}
		}
		return form
	case []any:
		if len(value) > 0 {
			return []any{formOf(value[0])}
		}
		return value
	}
	return fmt.Sprintf("%T", value)
}

// expectWithin allows for fields that have been added.
func expectWithin(t *testing.T, path string, now, then any) {
	t.Helper()
	oldFields, isObject := then.(map[string]any)
	newFields, _ := now.(map[string]any)
	oldItems, isArray := then.([]any)
	newItems, stillArray := now.([]any)
	switch {
	case isObject && newFields != nil:
		for key, value := range oldFields {
			if _, found := newFields[key]; !found {
				t.Errorf("%s: %s is gone", path, key)
			}
			expectWithin(t, path+"."+key, newFields[key], value)
		}
	case isArray && stillArray && len(oldItems) == len(newItems):
		for i := range oldItems {
			expectWithin(t, fmt.Sprintf("%s[%d]", path, i), newItems[i], oldItems[i])
		}
	case now == nullForm || then == nullForm: // as for a time that is not known yet
	case !reflect.DeepEqual(now, then):
		t.Errorf("%s was %v, and is %v", path, then, now)
	}
}

type recorded struct {
	Token   string         `json:"token"`
	Audit   []any          `json:"audit"`
	Reports map[string]any `json:"reports"`
	Forms   any            `json:"forms"`
}

func auditLines(h *rig.Host) (events []any) {
	rig.Must(h.T, json.Unmarshal([]byte("["+strings.ReplaceAll(h.Sbx("audit", "kept", "--json"), "\n", ",")+"]"), &events))
	return events
}

func openFormats(t *testing.T, dir string) *rig.Host {
	h := rig.New(t, "SBX_DRIVER=gvisor", "SBX_API_LISTEN=0")
	archive, err := filepath.Abs(filepath.Join(dir, "state.tar.gz"))
	rig.Must(t, err)
	rig.Must(t, os.Mkdir(h.Home, 0o700))
	h.Output(h.Tool("tar", "--no-same-owner", "-xzf", archive))
	return h
}

func TestWhatEarlierVersionsStoredOpensWhole(t *testing.T) {
	t.Parallel()
	versions, err := filepath.Glob("testdata/formats/*")
	if err != nil || len(versions) == 0 {
		t.Fatal("there are no fixtures", err)
	}
	for _, dir := range versions {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			var then recorded
			rig.Must(t, json.Unmarshal([]byte(readText(t, dir, "printed.json")), &then))
			h := openFormats(t, dir)
			expectWithin(t, "audit", auditLines(h), then.Audit)
			expectWithin(t, "sbx", printed(h, slices.Collect(maps.Keys(then.Reports))), then.Reports)
			url := rig.JSON[api.Daemon](h, "daemon", "status").API
			rig.Equal(t, "with the token", h.With("SBX_HOST="+url, "SBX_TOKEN="+then.Token).Sbx("ls", "-q"), "kept")

			expectBoot(h, "kept", "another machine")
			expectWithin(t, "sbx", formOf(printed(h, actions())), then.Forms)
			for _, name := range []string{"kept", "new", h.Sbx("create", "--from", "imported")} {
				h.Sbx("cp", name+":/home/file", name+":/data/in-volume", name+":README", name+"/")
				rig.Equal(t, "the files of "+name, h.Output(h.Tool("sh", "-c", "cd "+name+"; cat file in-volume README")), "work\nwork\none")
			}
		})
	}
}

func TestANewerFormatIsRefusedAndLeftAsItIs(t *testing.T) {
	t.Parallel()
	h := openFormats(t, "testdata/formats/1")
	for record, command := range map[string]string{
		"workspaces/kept/workspace.json": "rm kept", "workspaces/kept/machine/machine.json": "start kept", "workspaces/kept/timers.json": "ttl kept --idle 1h",
		"workspaces/kept/machine/memory/memory.json": "start kept", "snapshots/s/snapshot.json": "create --from s", "volumes/v/volume.json": "volume rm v",
		"api/tokens.json": "token create other", "ssh/grants.json": "key rm laptop",
	} {
		path := filepath.Join(h.Home, record)
		replaceInFile(t, path, `"format": 1`, `"format": 99`)
		newer := readText(t, path)
		h.Refused(1, "newer sbx", strings.Fields(command)...)
		rig.Equal(t, record, readText(t, path), newer)
		replaceInFile(t, path, `"format": 99`, `"format": 1`)
	}
}

func TestRecordFormats(t *testing.T) {
	dir := filepath.Join("testdata/formats", os.Getenv("SBX_TEST_RECORD"))
	if _, err := os.Stat(dir); err == nil {
		t.Skip("this only records; $SBX_TEST_RECORD names a new folder for that")
	}
	h, forge := gitHost(t)
	h = h.With("SBX_DRIVER=gvisor")
	// The agent needs no file of the image, which keeps the disks small.
	image := ti.NewRegistry(t).Push(t, "empty", ti.New(t, v1.Config{}, ti.Tar(ti.Dir("home", 0o755))))
	forgetLater(h, image)
	h.WriteFiles(h.Dir, map[string]string{"file": "work\n"})
	setSecret(h, "TOKEN", "not-a-real-secret")
	h.Output(h.Tool("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "laptop", "-f", "key"))
	h.Sbx("key", "add", "key.pub")
	then := recorded{Token: h.Sbx("token", "create", "fixture")}
	h.Sbx("volume", "create", "v", "--size", "256M")
	h.Sbx("create", "kept", "--image", image, "--repo", testforge.Serve(t, testforge.Backend(t, forge))+"/app.git", "--push", "agent/*", "--volume", "v:/data",
		"--cpus", "1", "--memory", "256M", "--env", "A=b", "--label", "team=x", "--allow", "a.test:443", "--deny", "b.test", "--bandwidth", "1M",
		"--secret", "TOKEN@a.test", "--idle", "1h", "--on-expire", "stop")
	h.Sbx("cp", "file", "kept:/home/file")
	h.Sbx("cp", "file", "kept:/data/in-volume")
	h.Sbx("pause", "kept")
	// Saved memory is good for one CPU, so only its record is kept.
	memory := filepath.Join(h.Home, "workspaces/kept/machine/memory")
	h.Output(h.Tool("find", memory, "-mindepth", "1", "!", "-name", "memory.json", "-delete"))
	replaceInFile(t, filepath.Join(memory, "memory.json"), `"fingerprint": "`, `"fingerprint": "another machine `)
	h.Sbx("snapshot", "kept", "s")
	h.Sbx("snapshot", "export", "s", "s.sbx")
	then.Audit, then.Reports = auditLines(h), printed(h, reports())

	rig.Must(t, os.MkdirAll(dir, 0o755))
	archive, err := filepath.Abs(filepath.Join(dir, "state.tar.gz"))
	rig.Must(t, err)
	h.Output(h.Tool("tar", "--sparse", "--numeric-owner", "--exclude=*.log", "--exclude=*.sock", "-czf", archive, "s.sbx",
		"state/workspaces", "state/snapshots", "state/volumes", "state/audit", "state/api", "state/secrets/stored", "state/ssh/grants.json", "state/git.key"))
	then.Forms = formOf(printed(openFormats(t, dir), actions()))
	text, err := json.MarshalIndent(then, "", " ")
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(dir, "printed.json"), append(text, '\n'), 0o644))
}
