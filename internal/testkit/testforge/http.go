// Package testforge serves repositories to tests on the loopback, with git's
// own HTTP backend and with OpenSSH.
package testforge

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

// Token is the password for what is under /private. It has the characters that break parsers of URLs.
const Token = "s3cr3t/t0k#n"

// Backend serves the repositories under root, and again under /private for
// those who have the token. Their large files are in root/lfs.
func Backend(t testing.TB, root string) http.Handler {
	git, err := exec.LookPath("git")
	if err != nil {
		t.Fatal(err)
	}
	handler := &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Stderr: io.Discard, Logger: log.New(io.Discard, "", 0),
		Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=me"},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		base := "http://" + r.Host + path.Dir(r.URL.Path)
		if rest, private := strings.CutPrefix(r.URL.Path, "/private"); private {
			if user, password, _ := r.BasicAuth(); password != Token {
				w.Header().Set("WWW-Authenticate", `Basic realm="forge"`)
				http.Error(w, "who is "+user+":"+password+"?", http.StatusUnauthorized)
				return
			}
			r.URL.Path = rest
		}
		// CGI takes no chunks.
		body, _ := io.ReadAll(r.Body)
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		if strings.Contains(r.URL.Path, "/info/lfs/objects/") {
			largeFiles(w, r, filepath.Join(root, "lfs"), base, body)
		} else {
			handler.ServeHTTP(w, r)
		}
	})
}

func largeFiles(w http.ResponseWriter, r *http.Request, dir, base string, body []byte) {
	file := filepath.Join(dir, path.Base(r.URL.Path))
	var batch struct {
		Operation string           `json:"operation"`
		Objects   []map[string]any `json:"objects"`
	}
	switch {
	case r.Method == http.MethodGet:
		http.ServeFile(w, r, file)
	case r.Method == http.MethodPut && os.MkdirAll(dir, 0o700) == nil && os.WriteFile(file, body, 0o600) == nil:
	case r.Method == http.MethodPost && json.Unmarshal(body, &batch) == nil:
		for _, object := range batch.Objects {
			oid, _ := object["oid"].(string)
			object["actions"] = map[string]any{batch.Operation: map[string]string{"href": base + "/" + oid}}
		}
		w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		_ = json.NewEncoder(w).Encode(batch) // the client tells
	default:
		w.WriteHeader(http.StatusBadRequest)
	}
}

// Serve gives the address of a server that lasts as long as the test.
func Serve(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}
