package build

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/proto/buildproto"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
)

// download is the item for a URL. Like a RUN, it is taken from the cache
// without asking whether the server has something newer.
func (c *copying) download(ctx context.Context, source string) (item, error) {
	address, err := url.Parse(source)
	switch {
	case c.in.Verb == "COPY":
		return item{}, c.in.Fault("COPY cannot download").Next("use ADD")
	case err != nil || address.Scheme != "http" && address.Scheme != "https" || strings.HasSuffix(address.Path, ".git"):
		return item{}, c.in.Fault("ADD downloads only single files, by http or https").Next("use RUN git clone for a repository")
	}
	want := strings.ToLower(c.checksum)
	if want != "" && !strings.HasPrefix(want, "sha256:") {
		return item{}, c.in.Fault("--checksum takes sha256:DIGEST")
	}
	name := path.Join("/", cmp.Or(strings.Trim(path.Base(address.Path), "./"), "download"))
	return item{key: store.Digest("download", source, c.Network), picks: func(job *store.Job) ([]pick, error) {
		file := job.Temp(store.Digest(source))
		size, got, err := c.fetch(ctx, job, source, file)
		if err != nil {
			return nil, err
		}
		if want != "" && got != want {
			return nil, problem.New(problem.Unavailable, "the download has the checksum %s", got).Next("find out why it has changed before you change --checksum")
		}
		return []pick{{name, rootfs.NewFile(0o600, size, func() (io.ReadCloser, error) { return os.Open(file) })}}, nil
	}}, nil
}

func (c *copying) fetch(ctx context.Context, job *store.Job, source, file string) (size int64, checksum string, err error) {
	budget, err := rootfs.BudgetIn(job.Path(""))
	if err != nil {
		return 0, "", err
	}
	if err := c.prepare(ctx, nil); err != nil {
		return 0, "", err
	}
	if err := os.RemoveAll(file); err != nil {
		return 0, "", err
	}
	sum := sha256.New()
	err = rootfs.Create(file, func(w io.Writer) error {
		return c.help(ctx, nil, writeFunc(func(p []byte) (int, error) {
			if err := budget.Take(int64(len(p))); err != nil {
				return 0, err
			}
			size += int64(len(p))
			sum.Write(p)
			return w.Write(p)
		}), buildproto.Fetch, source)
	})
	return size, fmt.Sprintf("sha256:%x", sum.Sum(nil)), err
}

type writeFunc func([]byte) (int, error)

func (f writeFunc) Write(p []byte) (int, error) { return f(p) }
