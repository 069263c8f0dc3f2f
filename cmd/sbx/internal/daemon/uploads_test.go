package daemon

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/pkg/api"
)

// archive takes pairs of a name and contents. A name that ends in / is a directory, and contents that start with -> are a link.
func archive(t *testing.T, entries ...string) string {
	var text bytes.Buffer
	w := tar.NewWriter(&text)
	for i := 0; i < len(entries); i += 2 {
		header, data := &tar.Header{Typeflag: tar.TypeReg, Name: strings.TrimSuffix("./"+entries[i], "/."), Mode: 0o755}, entries[i+1]
		if target, isLink := strings.CutPrefix(data, "->"); isLink {
			header.Typeflag, header.Linkname, data = tar.TypeSymlink, target, ""
		} else if strings.HasSuffix(header.Name, "/") {
			header.Typeflag, header.Name = tar.TypeDir, strings.TrimSuffix(header.Name, "/")
		}
		header.Size = int64(len(data))
		must(t, w.WriteHeader(header))
		_, err := w.Write([]byte(data))
		must(t, err)
	}
	must(t, w.Close())
	return text.String()
}

// hold uploads the entries as the directory "app", until the test ends.
func (c apiClient) hold(entries ...string) string {
	c.t.Helper()
	response := c.open("POST /v1/uploads/u?base=app", archive(c.t, append([]string{"", ""}, entries...)...))
	c.t.Cleanup(func() { response.Body.Close() })
	var reply struct {
		api.Upload
		Failure
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Path == "" {
		c.t.Fatalf("the upload gave %s, %v, %v", response.Status, reply.Error, err)
	}
	return reply.Path
}

func TestACreateNamesOnlyItsCallersOwnUploads(t *testing.T) {
	d := startDaemon(t, "")
	alice := d.withTenant("web")
	bob, outside := d.withScope("bob", api.Scope{Tenant: "web"}), t.TempDir()
	path := alice.hold("out", "->"+outside, "sub/", "")
	if !strings.HasPrefix(path, shownRoot) {
		t.Errorf("the tenant is told the path %s", path)
	}
	// The bad name keeps a guest from starting, and is what is left to refuse if the path is let through.
	create := func(c apiClient, field, path string, status int, code, cause string) {
		t.Helper()
		if r := c.want("POST /v1/workspaces", fmt.Sprintf(`{"name":"/","driver":"absent",%q:%q}`, field, path), status, code); !strings.Contains(string(r.body), cause) {
			t.Errorf("%s %s gave %s; want %q", field, path, r.body, cause)
		}
	}
	create(alice, "repo", path+"/sub", 400, "invalid", "absent")
	create(bob, "repo", path, 403, "forbidden", "")
	for _, beyond := range []string{outside, path + "/..", path + "2", "file://" + path, shownRoot + "state"} {
		create(alice, "repo", beyond, 403, "forbidden", "")
	}
	create(alice, "repo", path+"/out", 400, "invalid", "through a link")
	create(alice, "image", path, 400, "invalid", "neither a file nor a directory")
	alice.want("POST /v1/templates", fmt.Sprintf(`{"name":"/","context":%q}`, path+"/out"), 400, "invalid")

	create(alice, "repo", alice.hold(".git", "gitdir: "+outside), 400, "invalid", "points to a repository elsewhere")
	create(alice, "repo", alice.hold(".git/", "", ".git/objects", "->"+outside), 400, "invalid", "neither a file nor a directory")
	create(alice, "repo", alice.hold("sub/", "", "sub/HEAD", "", "sub/commondir", outside)+"/sub", 400, "invalid", "both a repository")

	path = alice.hold(".git/", "", ".git/commondir", outside,
		".git/config", "[core]\nbare = false\nworktree = /\nfsmonitor = prog\n[include]\npath = /x\n[user]\nname = A \\\"B\\\"\n[remote \"origin\"]\nurl = "+outside+"\n",
		".git/hooks/", "", ".git/hooks/post-checkout", "", ".git/objects/", "", ".git/objects/info/", "", ".git/objects/info/alternates", outside)
	create(alice, "repo", path, 400, "invalid", "absent")
	gitDir := filepath.Join(string(d.home.Tenant("web")), strings.TrimPrefix(path, shownRoot), ".git")
	left, _ := filepath.Glob(gitDir + "/*")
	deeper, _ := filepath.Glob(gitDir + "/*/*")
	config, err := os.ReadFile(gitDir + "/config")
	if must(t, err); len(left) != 2 || len(deeper) > 0 || string(config) != "[core]\n\tbare = false\n[user]\n\tname = \"A \\\"B\\\"\"\n" {
		t.Errorf("the repository still has %q, %q and the settings\n%s", left, deeper, config)
	}
}

func TestUploadsStayWithinTheQuota(t *testing.T) {
	d := startDaemon(t, "")
	web := d.withTenant("web")
	d.owner.want("PUT /v1/tenants/web", `{"max":{"disk_bytes":3000000}}`, 200, "")
	large := strings.Repeat("x", 2_000_000)
	web.hold("large", large)
	// Only the header is sent, so the refusal cannot have waited for the contents.
	web.want("POST /v1/uploads/u?base=app", archive(t, ".", large)[:512], 409, "no_room")
}
