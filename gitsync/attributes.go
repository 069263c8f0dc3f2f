package gitsync

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/index"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/units"
)

const (
	// maxSkimmed is how much of a .gitattributes is read to see whether git must be asked.
	maxSkimmed = 1 << 20
	// maxConverted is the largest file that git is given to convert, which it does in memory.
	maxConverted = 512 * units.MiB
	// A batch of converted files waits on the host's disk. It ends with the file that passes either limit.
	batchFiles = 4000
	batchBytes = 64 * units.MiB
)

// attributes say what stands between a file's blob and its bytes in a working tree.
type attributes struct {
	lfs bool
	// converted says that git may change its line ends or its encoding, or expand its $Id$.
	converted bool
}

// A converter has the host's git read a tree's .gitattributes and apply them, as
// it would in a guest that has no settings. So it has none of the user's, and
// runs no filter. Its output has names that git makes up, never the tree's.
type converter struct {
	git hostgit.Git
	// dir has the index, and the empty working tree into which git writes.
	dir string
	// rules are the tree's .gitattributes.
	rules []file
	// waiting are the files yet to be converted, in order, and ready the paths of the next ones' content.
	waiting []sizedFile
	ready   []string
}

type sizedFile struct {
	file
	size int64
}

// newConverter sets the attributes of files. The caller closes it.
func (c *Checkout) newConverter(ctx context.Context, files []file) (*converter, error) {
	v, matters := &converter{}, false
	for _, f := range files {
		if path.Base(f.path) != ".gitattributes" || f.mode == filemode.Dir || f.mode == filemode.Submodule {
			continue
		}
		header, text, err := c.objects.Read(f.hash.String(), maxSkimmed)
		if err != nil {
			return v, c.unreadable(err)
		}
		v.rules = append(v.rules, f)
		// Only patterns can be quoted, so no attribute is set without being spelled out somewhere.
		for _, word := range []string{"eol=crlf", "ident", "working-tree-encoding", "filter=lfs"} {
			matters = matters || header.Size > maxSkimmed || bytes.Contains(text, []byte(word))
		}
	}
	if !matters {
		return v, nil
	}
	var err error
	if v.dir, err = os.MkdirTemp(c.view.Dir, "convert-"); err != nil {
		return v, err
	}
	v.git = c.view.Anonymous().In(v.out()).Setenv("GIT_ATTR_NOSYSTEM=1", "GIT_INDEX_FILE="+filepath.Join(v.dir, "index"), "GIT_WORK_TREE="+v.out())
	if err := v.prepare(nil); err != nil {
		return v, err
	}
	return v, c.refusedAttributes(v.classify(ctx, files))
}

func (v *converter) out() string { return filepath.Join(v.dir, "out") }

func (v *converter) close() {
	if v.dir != "" {
		_ = os.RemoveAll(v.dir) // or it goes with the scratch directory
	}
}

// prepare gives git an empty working tree, and an index of the rules and files.
func (v *converter) prepare(files []file) error {
	staged, seen := &index.Index{Version: 2}, map[string]bool{}
	for _, f := range slices.Concat(v.rules, files) {
		if !seen[f.path] {
			staged.Entries, seen[f.path] = append(staged.Entries, &index.Entry{Name: f.path, Hash: f.hash, Mode: f.mode}), true
		}
	}
	var encoded bytes.Buffer
	if err := index.NewEncoder(&encoded).Encode(staged); err != nil {
		return err
	}
	if err := os.RemoveAll(v.out()); err != nil {
		return err
	}
	if err := os.Mkdir(v.out(), 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(v.dir, "index"), encoded.Bytes(), 0o600)
}

func pathList(files []file) io.Reader {
	var list bytes.Buffer
	for _, f := range files {
		if f.hasContent() {
			list.WriteString(f.path + "\x00")
		}
	}
	return &list
}

func (v *converter) classify(ctx context.Context, files []file) error {
	asked := [...]string{"eol", "ident", "working-tree-encoding", "filter"}
	answers, sink := io.Pipe()
	defer answers.Close()
	go func() {
		buffered := v.git.Setenv("GIT_FLUSH=0")
		sink.CloseWithError(buffered.Run(ctx, pathList(files), sink, append([]string{"check-attr", "--cached", "--stdin", "-z"}, asked[:]...)...))
	}()
	fields := bufio.NewReaderSize(answers, 64<<10)
	for i, f := range files {
		if !f.hasContent() {
			continue
		}
		// Each answer is the path, the attribute and its value.
		var value [len(asked)]string
		for n := range 3 * len(asked) {
			field, err := fields.ReadSlice(0)
			if err != nil {
				return err
			}
			if n%3 == 2 {
				value[n/3] = string(field[:len(field)-1])
			}
		}
		eol, ident, encoding, filter := value[0], value[1], value[2], value[3]
		// Whether text, crlf or binary then keeps the line ends is left to git.
		files[i].attributes = attributes{lfs: filter == "lfs", converted: eol == "crlf" || ident == "set" || encoding != "unspecified"}
	}
	_, err := io.Copy(io.Discard, fields)
	return err
}

// plan queues the files that git is to convert. Those in large are written from there instead.
func (c *Checkout) plan(v *converter, files []file, large map[plumbing.Hash]string) {
	for i, f := range files {
		if !f.converted {
			continue
		}
		switch size := c.blobSize(f.hash); {
		case f.lfs && large[f.hash] != "":
			files[i].converted = false
		case size > maxConverted:
			progress.Notice(c.ctx, "%.200q is larger than %s, so its attributes were not applied; to apply them, delete it in the workspace and check it out there", f.path, units.FormatSize(maxConverted))
			files[i].converted = false
		default:
			v.waiting = append(v.waiting, sizedFile{f, size})
		}
	}
}

// next gives the path on the host of the next converted file's content. It lasts until the next call.
func (v *converter) next(ctx context.Context) (string, error) {
	if len(v.ready) == 0 {
		if err := v.convertBatch(ctx); err != nil {
			return "", err
		}
	}
	name := v.ready[0]
	v.ready = v.ready[1:]
	return name, nil
}

func (v *converter) convertBatch(ctx context.Context) error {
	var batch []file
	for size := int64(0); len(v.waiting) > 0 && len(batch) < batchFiles && size < batchBytes; v.waiting = v.waiting[1:] {
		batch, size = append(batch, v.waiting[0].file), size+v.waiting[0].size
	}
	if err := v.prepare(batch); err != nil {
		return err
	}
	var out strings.Builder
	if err := v.git.Run(ctx, pathList(batch), &out, "checkout-index", "--temp", "--stdin", "-z"); err != nil {
		return err
	}
	records := strings.Split(out.String(), "\x00")
	for i, f := range batch {
		name, converted, _ := strings.Cut(records[min(i, len(records)-1)], "\t")
		if converted != f.path {
			return fmt.Errorf("git did not convert %.200q", f.path)
		}
		v.ready = append(v.ready, filepath.Join(v.out(), name))
	}
	return nil
}

// refusedAttributes explains a failure of the converter, which may be nil.
func (c *Checkout) refusedAttributes(err error) error {
	if _, byGit := errors.AsType[*hostgit.Error](err); !byGit {
		return err
	} else if hostgit.Says(err, "unable to read", "corrupt") {
		return c.unreadable(err)
	}
	return problem.New(problem.Invalid, "git cannot apply the .gitattributes of %s: %w", c.from.Address.Public, err).
		Next("mend them, or choose another ref")
}
