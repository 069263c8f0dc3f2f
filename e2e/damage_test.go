package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

// diagnose gives the checks of `sbx doctor --state` by their names.
func diagnose(h *rig.Host) map[string]api.Check {
	h.T.Helper()
	var report api.Diagnosis
	rig.Must(h.T, json.Unmarshal([]byte(h.Try("doctor", "--state", "--json").Stdout), &report))
	checks := map[string]api.Check{}
	for _, check := range report.Checks {
		checks[check.Name] = check
	}
	return checks
}

// runRemedy runs the first command of a check's remedy, and gives the workspace that it made.
func runRemedy(h *rig.Host, check api.Check) string {
	h.T.Helper()
	command := regexp.MustCompile("`sbx (create [^`]*)`").FindStringSubmatch(check.Remedy)
	if command == nil {
		h.T.Fatalf("there is no remedy in %+v", check)
	}
	return h.Sbx(strings.Fields(command[1])...)
}

// spoilText changes a byte of some text, wherever the layers in a directory have it.
func spoilText(t *testing.T, dir, text string) {
	t.Helper()
	layers, err := filepath.Glob(filepath.Join(dir, "*.layer"))
	rig.Must(t, err)
	found := false
	for _, path := range layers {
		// The template's layer is large, and other tests share it.
		if info, err := os.Stat(path); err != nil || info.Size() > 64<<20 {
			continue
		}
		data, err := os.ReadFile(path)
		rig.Must(t, err)
		for _, at := range regexp.MustCompile(regexp.QuoteMeta(text)).FindAllIndex(data, -1) {
			f, err := os.OpenFile(path, os.O_WRONLY, 0)
			rig.Must(t, err)
			_, err = f.WriteAt([]byte("?"), int64(at[0]))
			rig.Must(t, err)
			rig.Must(t, f.Close())
			found = true
		}
	}
	if !found {
		t.Fatalf("no layer in %s has %q", dir, text)
	}
}

func TestADamagedBlockIsNamedAndNotServed(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("volume", "create", "v")
	h.Sbx("create", "a", "--volume", "v:/v")
	// The text is put together by the guest, so that only the file has it.
	h.Sh("a", `cd; seq 9000 >sound; (seq 9000; echo in-$((1+1))-file) >hit
		sed "s/GNU coreutils/in-$((1+2))-file-abc/g" /bin/echo >program; chmod +x program`)
	h.Sbx("snapshot", "a", "s")
	disk := filepath.Join(h.Home, "workspaces/a/machine/disk")
	spoilText(t, disk, "in-2-file")
	checks := diagnose(h)
	rig.Equal(t, "a running workspace and its snapshot", checks["workspace a"].Status+" "+checks["snapshot s"].Status, "fail fail")
	if h.Info("a").Driver != "gvisor" {
		expectIn(h, checks["workspace a"].Detail, "fails its checksum")
		return
	}
	expectIn(h, checks["workspace a"].Detail, `cannot be read whole: "/home/dev/hit"`)
	h.Expect("a", "cd; cat hit 2>&1 >/dev/null | grep -c 'Input/output error'; head -1 hit; seq 9000 | cmp - sound", "1\n1")

	// What was written since has its checksums from a stop on, in a volume too.
	h.Sh("a", `echo in-$((2+2))-file >/v/late; echo sound >/v/other`)
	h.Sbx("stop", "a")
	spoilText(t, filepath.Join(disk, "volume-0"), "in-4-file")
	spoilText(t, disk, "in-3-file")
	expectIn(h, diagnose(h)["workspace a"].Detail, `"/home/dev/hit", "/home/dev/program"`, `in its volume at "/v"`, `"/late"`)
	h.Expect("a", `! cat /v/late 2>/dev/null; cat /v/other
		~/program --version || echo $?`, "sound\n135") // SIGBUS
	h.Eventually("the log names the files", func() bool {
		log := h.Sbx("logs", "a")
		return strings.Contains(log, `"/home/dev/hit"`) && strings.Contains(log, `"/home/dev/program"`) && strings.Contains(log, `"/late"`)
	})
	if log := h.Sbx("logs", "a"); strings.Contains(log, "goroutine ") {
		t.Errorf("the log has a stack trace:\n%s", log)
	}
	h.Sh("a", "cd; rm hit program; sync")
	h.Sbx("rm", "--force", "a")
	checks = diagnose(h)
	expectIn(h, checks["volume v"].Detail, `"/late"`)
	h.Expect(runRemedy(h, checks["volume v"]), "cat /rescue/other", "sound")
}

// smallFiles lists those under dir that sbx reads. Layers with a guest's work in them are larger.
func smallFiles(t *testing.T, dir string) (names []string) {
	rig.Must(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil || !e.Type().IsRegular() || strings.HasSuffix(path, ".log") {
			return err
		}
		info, err := e.Info()
		if err == nil && info.Size() > 0 && info.Sys().(*syscall.Stat_t).Blocks*512 < 2<<20 {
			names = append(names, strings.TrimPrefix(path, dir+"/"))
		}
		return err
	}))
	return names
}

// spoil leaves the file's other links alone.
func spoil(t testing.TB, path, how string) {
	rig.Must(t, durable.Copy(path, path+".new"))
	rig.Must(t, os.Rename(path+".new", path))
	switch how {
	case "emptied":
		rig.Must(t, os.Truncate(path, 0))
	case "removed":
		rig.Must(t, os.Remove(path))
	case "garbled":
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		rig.Must(t, err)
		defer f.Close()
		rig.Must(t, durable.EachExtent(f, func(offset, length int64) error {
			_, err := f.WriteAt(bytes.Repeat([]byte{0xa5}, int(length)), offset)
			return err
		}))
	}
}

func TestNoSmallFileIsFatal(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "first")
	digest := h.Sh("first", "cd; head -c 4M /dev/urandom >work; sha256sum <work")
	h.Sbx("snapshot", "first", "origin")

	type victim struct{ kind, name, file, how string }
	var victims []victim
	prepare := func(kind, name string) (dir string) {
		h.Sbx("create", name, "--from", "origin")
		if kind == "snapshot" {
			h.Sbx("snapshot", name, name)
			h.Sbx("rm", "--force", name)
			return filepath.Join(h.Home, "snapshots", name)
		}
		h.Sbx(kind, name)
		return filepath.Join(h.Home, "workspaces", name)
	}
	ways := []string{"emptied", "removed", "garbled"}
	for k, kind := range []string{"stop", "pause", "snapshot"} {
		files := smallFiles(t, prepare(kind, kind))
		for i, file := range files {
			// An ordinary run takes every third file, in one way.
			if rig.Effort(true, false) && (i%3 != k || strings.Contains(file, "memory/")) {
				continue
			}
			for _, how := range rig.Effort(ways[(i/3+k)%3:][:1], ways) {
				name := fmt.Sprintf("%s-%d-%s", kind, i, how)
				path := filepath.Join(prepare(kind, name), file)
				// How many layers a pause leaves depends on how much the guest happened to write.
				if _, err := os.Stat(path); err != nil && strings.Contains(file, "memory/") {
					continue
				}
				spoil(t, path, how)
				victims = append(victims, victim{kind, name, file, how})
			}
		}
	}
	checks := diagnose(h)
	for _, v := range victims {
		t.Run(fmt.Sprint(v.kind, " ", v.file, " ", v.how), func(t *testing.T) {
			h, check, name := h.In(t), checks["workspace "+v.name], v.name
			if v.kind == "snapshot" {
				check = checks["snapshot "+v.name]
			}
			t.Logf("%s: %s", check.Status, check.Detail)
			path := "~/work"
			switch {
			case check.Status == "fail" && !strings.Contains(v.file, "memory/"):
				expectIn(h, check.Detail, filepath.Base(v.file))
				if v.kind != "snapshot" {
					// A user tries this first. It may fail, but not with a stack trace, and must make nothing worse.
					t.Log(h.Try("exec", name, "--", "true").Stderr)
					if log := h.Try("logs", name).Stdout; strings.Contains(log, "goroutine ") {
						t.Errorf("the log has a stack trace:\n%s", log)
					}
					defer h.Sbx("rm", "--force", v.name)
				}
				name, path = runRemedy(h, check), "/rescue/home/dev/work"
			case v.kind == "snapshot":
				name = h.Sbx("create", "--from", v.name)
			}
			h.Expect(name, "sha256sum <"+path, digest)
			// Only what is not needed, or is written anew, may go without a word.
			needed := !slices.Contains([]string{".layer", ".sums"}, filepath.Ext(v.file)) && v.file != "git.json" && (v.file != "timers.json" || v.how != "removed")
			if check.Status == "ok" && needed {
				t.Error("the damage is not named")
			}
			h.Sbx("rm", "--force", name)
		})
	}
}

func TestRemovedForksGiveTheirSpaceBack(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "a", "--disk", "256M")
	taken := func() (bytes int64) {
		layers, err := filepath.Glob(filepath.Join(h.Home, "workspaces/a/machine/disk/*.layer"))
		rig.Must(t, err)
		for _, path := range layers {
			if info, err := os.Stat(path); err == nil {
				bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
		}
		return bytes
	}
	before := taken()
	var digest string
	for range 4 {
		digest = h.Sh("a", "cd; dd if=/dev/urandom of=f bs=1M count=20 conv=notrunc,fsync status=none; sha256sum <f")
		h.Sbx("fork", "a", "child")
		h.Sbx("rm", "--force", "child")
	}
	h.Eventually("the space is back", func() bool { return taken()-before < 55<<20 })
	h.Sbx("stop", "a")
	h.Expect("a", "sha256sum <~/f", digest)
	h.Sbx("doctor", "--state")
}

func TestAVolumeOutlivesItsRecords(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("volume", "create", "v")
	h.Sbx("volume", "create", "w")
	h.Sbx("create", "a", "--volume", "v:/v", "--volume", "w:/w")
	h.Sh("a", "echo one >/v/file; echo two >/w/file")
	h.Sbx("stop", "a")
	spoil(t, filepath.Join(h.Home, "workspaces/a/machine/disk/volume-0/tag.json"), "removed")
	spoil(t, filepath.Join(h.Home, "volumes/w/volume.json"), "garbled")
	checks := diagnose(h)
	expectIn(h, checks["workspace a"].Detail+checks["workspace a"].Remedy, "its volume v", "tag.json", "--rescue a/volume-0")
	expectIn(h, checks["volume w"].Detail, "volume.json")
	h.Expect(h.Sbx("create", "--rescue", "a/volume-0"), "cat /rescue/file", "one")
	h.Expect(runRemedy(h, checks["volume w"]), "cat /rescue/file", "two")
	for _, source := range []string{"a/volume-2", "a/../a", "snapshot:../workspaces/a", "volume:v", "volume:"} {
		expectIn(h, h.Try("create", "--rescue", source).Stderr, "there is no disk named")
	}
}
