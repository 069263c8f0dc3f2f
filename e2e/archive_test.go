package e2e

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// forged gives an archive whose first file has another name.
func forged(t *testing.T, archive, name string) string {
	in, err := zstd.NewReader(strings.NewReader(archive))
	rig.Must(t, err)
	defer in.Close()
	var out bytes.Buffer
	compressed, err := zstd.NewWriter(&out)
	rig.Must(t, err)
	from, to := tar.NewReader(in), tar.NewWriter(compressed)
	for i := range 2 {
		header, err := from.Next()
		rig.Must(t, err)
		if i == 1 {
			header.Name = name
		}
		rig.Must(t, to.WriteHeader(header))
		_, err = io.Copy(to, from)
		rig.Must(t, err)
	}
	rig.Must(t, errors.Join(to.Close(), compressed.Close()))
	return out.String()
}

func TestAnArchiveMovesProcessesToAnotherStateDirectory(t *testing.T) {
	t.Parallel()
	here, there := rig.New(t, "TOKEN="+secretValue), rig.New(t)
	repo := here.Repo("r", map[string]string{"file": "tracked\n"})
	here.Sbx("create", "a", "--repo", repo, "--env", "A=b", "--egress", "public", "--host-port", "5432", "--secret", "TOKEN@api.test")
	startCounter(here, "a")
	expectCount(here, "a", 1)
	here.Sbx("snapshot", "a", "ready")

	r, w := openPipe(t)
	export, imports := here.Command("snapshot", "export", "ready"), there.Command("snapshot", "import")
	export.Stdout, imports.Stdin = w, r
	exported := here.Start(export)
	w.Close()
	rig.Equal(t, "the import", there.Output(imports), "ready")
	expectIn(here, exported().Stderr, "secrets and host ports of ready stay here")
	there.Sbx("create", "b", "--from", "ready")
	expectCount(there, "b", 2)
	there.Expect("b", `hostname; cat file; echo "$A[$TOKEN]"`, "b\ntracked\nb[]")
	policy := rig.JSON[api.EgressReport](there, "egress", "b")
	rig.Equal(t, "its access", fmt.Sprint(policy.Mode, policy.HostPorts, policy.Secrets, there.Info("b").Push), "public[] []")
	rig.Equal(t, "what can be run", there.Output(there.Tool("find", filepath.Join(there.Home, "snapshots"), "-type", "f", "-perm", "/111")), "")

	replaceInFile(t, filepath.Join(here.Home, "snapshots/ready/machine/memory/memory.json"), `"fingerprint": "`, `"fingerprint": "elsewhere `)
	path := filepath.Join(there.Dir, "ready.sbx")
	here.Sbx("snapshot", "export", "ready", path)
	there.Refused(1, "already a snapshot", "snapshot", "import", path)
	expectIn(there, there.Try("snapshot", "import", path, "cold").Stderr, "will boot from its disk")
	if r := there.Try("run", "--from", "cold", "--", "cat", "file"); r.Stdout != "tracked\n" || !strings.Contains(r.Stderr, "boots from its disk") {
		t.Fatal(r)
	}

	archive := readText(t, path)
	middle := len(archive) / 2
	for _, bad := range []struct{ cause, text string }{
		{"cut short", archive[:middle]}, {"cut short", archive[:len(archive)-2]}, {"cut short", ""},
		{"the archive", archive[:middle] + string([]byte{^archive[middle]}) + archive[middle+1:]},
		{"not an archive", "some text\n"},
		{"leaves its root", forged(t, archive, "machine/../../../escaped")}, {"leaves its root", forged(t, archive, filepath.Join(there.Home, "escaped"))},
		{"fails its checksum", forged(t, archive, "SHA256")},
	} {
		there.WriteFiles(there.Dir, map[string]string{"bad": bad.text})
		there.Refused(2, bad.cause, "snapshot", "import", "bad", "bad")
	}
	rig.Equal(t, "snapshots", there.Sbx("snapshot", "ls", "-q"), "ready\ncold")
	rig.Equal(t, "what escaped", there.Output(there.Tool("find", there.Dir, "-name", "escaped")), "")
	expectNoLeftovers(there)
	here.Refused(1, "no snapshot named", "snapshot", "export", "none", path)
	rig.Equal(t, "the file is as it was", readText(t, path) == archive, true)
}
