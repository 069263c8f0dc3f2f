package filecopy

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/streams"
	"sbx/pkg/api"
)

// The operations on a single path, which need no archive.
const (
	opRead  = "read"
	opWrite = "write"
	opList  = "list"
)

// ReadCommand prints a file from an offset on.
func ReadCommand(path string, offset int64) []string {
	return []string{agentproto.ProgramCopy, opRead, path, strconv.FormatInt(offset, 10)}
}

// WriteCommand replaces a file with what [Framed] gives as its input. A mode that is not empty is in octal.
func WriteCommand(path, mode string) []string {
	return []string{agentproto.ProgramCopy, opWrite, path, mode}
}

// ListCommand prints a part of a directory, in the order of the names, as a JSON array of [api.File].
func ListCommand(path string, offset, limit int) []string {
	return []string{agentproto.ProgramCopy, opList, path, strconv.Itoa(offset), strconv.Itoa(limit)}
}

// Framed marks the end of contents, so that a lost connection is not taken for it. The caller closes the result.
func Framed(contents io.Reader) io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		// Unbuffered, each chunk's length and end would take a frame of the session's window.
		buffered := bufio.NewWriterSize(w, bufferSize)
		chunks := httputil.NewChunkedWriter(buffered)
		err := streams.Copy(chunks, contents)
		if err == nil {
			err = cmp.Or(chunks.Close(), buffered.Flush())
		}
		w.CloseWithError(err)
	}()
	return r
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64) // the daemon wrote it
	return n
}

// ReadFile copies a regular file from an offset on.
func ReadFile(to io.Writer, path string, offset int64) error {
	info, err := CheckSource(path)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return problem.New(problem.Conflict, "%s is a directory", path).Next("list it, or name a file")
	}
	f, err := os.Open(path)
	if err != nil {
		return Explain(err)
	}
	defer f.Close()
	if offset > 0 {
		if _, err := f.Seek(min(offset, info.Size()), io.SeekStart); err != nil {
			return err
		}
	}
	return streams.Copy(to, f) // not every guest can splice
}

// writeFile follows links and keeps a file's mode and owner, as an editor does.
func writeFile(from io.Reader, path, mode string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, err := os.Stat(path)
	if err == nil && !old.Mode().IsRegular() || strings.HasSuffix(path, "/") {
		return problem.New(problem.Conflict, "%s is not a regular file", path).Next("name a file")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return Explain(err)
	}
	f, err := os.OpenFile(filepath.Join(filepath.Dir(path), TemporaryPrefix+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return Explain(err)
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if old != nil {
		owner := old.Sys().(*syscall.Stat_t)
		_ = f.Chown(int(owner.Uid), int(owner.Gid)) // only root can
		err = f.Chmod(old.Mode().Perm())
	}
	if bits, given := strconv.ParseUint(mode, 8, 9); given == nil {
		err = f.Chmod(fs.FileMode(bits))
	}
	if err == nil {
		_, err = io.Copy(f, httputil.NewChunkedReader(from))
	}
	if err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	return Explain(durable.Rename(f.Name(), path))
}

func listDirectory(to io.Writer, path string, offset, limit int) error {
	info, err := CheckSource(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return problem.New(problem.Conflict, "%s is not a directory", path).Next("read it, or name a directory")
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return Explain(err)
	}
	entries = entries[min(offset, len(entries)):]
	files := []api.File{}
	for _, e := range entries[:min(limit, len(entries))] {
		// One that has just gone keeps its place, or a short page would pass for the last.
		file := api.File{Name: e.Name(), Type: typeName(e.Type())}
		if info, err := e.Info(); err == nil {
			file = Describe(info)
		}
		files = append(files, file)
	}
	return json.NewEncoder(to).Encode(files)
}

func typeName(mode fs.FileMode) string {
	types := map[fs.FileMode]string{0: "file", fs.ModeDir: "directory", fs.ModeSymlink: "link"}
	return cmp.Or(types[mode.Type()], "other")
}

// Describe gives the API's form of info.
func Describe(info fs.FileInfo) api.File {
	file := api.File{Name: info.Name(), Type: typeName(info.Mode()), SizeBytes: info.Size(), Mode: fmt.Sprintf("%04o", info.Mode().Perm())}
	if at := info.ModTime().UTC(); at.Year() >= 0 && at.Year() <= 9999 { // all that JSON can hold
		file.ModifiedAt = at
	}
	return file
}
