package rig

import (
	"os"
	"path/filepath"
)

// Git runs the host's git in a directory, as a made-up author.
func (h *Host) Git(dir string, args ...string) string {
	h.T.Helper()
	return h.Output(h.Tool(Need(h.T, "git"), append([]string{"-C", dir, "-c", "user.name=Test", "-c", "user.email=test@example.com"}, args...)...))
}

// WriteFiles writes files, by path and content, under dir.
func (h *Host) WriteFiles(dir string, files map[string]string) {
	h.T.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		Must(h.T, os.MkdirAll(filepath.Dir(path), 0o755))
		Must(h.T, os.WriteFile(path, []byte(content), 0o644))
	}
}

// Repo makes a repository on the host with one commit of files on main, and gives its path.
func (h *Host) Repo(name string, files map[string]string) string {
	h.T.Helper()
	dir := filepath.Join(h.Dir, name)
	h.WriteFiles(dir, files)
	h.Git(dir, "init", "-q", "-b", "main")
	h.Git(dir, "add", "-A")
	h.Git(dir, "commit", "-qm", "First")
	return dir
}
