package broker

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"sbx/gitsync/internal/lfs"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
)

const (
	maxBatch = 1 << 20
	// maxUploads bounds what a guest can store in a repository with no commit that shows it.
	maxUploads = lfs.MaxSize
)

// largeFiles serves Git LFS. Every file passes through the host, since the
// addresses that a server hands out carry tokens.
func (c *call) largeFiles(path string) error {
	if path == "batch" && c.request.Method == http.MethodPost {
		return c.batch()
	}
	oid, size, _ := strings.Cut(path, "/")
	pointer := lfs.Pointer{OID: oid}
	var err error
	if pointer.Size, err = strconv.ParseInt(size, 10, 64); err != nil || !pointer.Valid() {
		return problem.New(problem.NotFound, "that is not a large file")
	}
	client, err := OpenLFS(c.ctx, c.source, c.options)
	if err != nil {
		return err
	}
	if c.request.Method == http.MethodPut {
		return c.upload(client, pointer)
	}
	file, err := client.Download(c.ctx, pointer)
	if err == nil {
		http.ServeFile(c.w, c.request, file)
	}
	return err
}

func (c *call) upload(client *lfs.Client, pointer lfs.Pointer) error {
	if c.rule == None {
		return problem.New(problem.Conflict, "%s", refusal(None, ""))
	}
	if !c.charge(pointer.Size) {
		why := "a workspace may send " + units.FormatSize(maxUploads) + " of large files between two starts"
		c.Pushed(Push{Repo: c.source.Address, LargeFile: pointer, Refusal: why})
		return problem.New(problem.Conflict, "%s", why).Next("pause and resume it to send more")
	}
	scratch, err := c.options.Git.NewView(c.Scratch, "")
	if err != nil {
		return err
	}
	defer scratch.Remove()
	if err := client.Upload(c.ctx, pointer, c.request.Body, scratch.Dir); err != nil {
		c.uploaded.Add(-cost(pointer.Size))
		return err
	}
	c.Pushed(Push{Repo: c.source.Address, LargeFile: pointer})
	return nil
}

// cost counts a small file as a large one, since each takes an inode too.
func cost(size int64) int64 { return min(max(size, 64*units.KiB), maxUploads+1) }

func (b *Broker) charge(size int64) bool {
	if b.uploaded.Add(cost(size)) > maxUploads {
		b.uploaded.Add(-cost(size))
		return false
	}
	return true
}

func (c *call) batch() error {
	var batch lfs.Batch
	if err := json.NewDecoder(io.LimitReader(c.request.Body, maxBatch)).Decode(&batch); err != nil {
		return malformed(err)
	}
	if batch.Operation != "download" && c.rule == None {
		return problem.New(problem.Conflict, "%s", refusal(None, ""))
	}
	var answer lfs.Batch
	for _, object := range batch.Objects {
		href := fmt.Sprintf("%s/info/lfs/objects/%s/%d", c.source.URL(), object.OID, object.Size)
		if !object.Valid() || len(batch.Operation) > len("download") {
			return problem.New(problem.Invalid, "that is not a request for large files")
		}
		answer.Objects = append(answer.Objects, lfs.Object{Pointer: object.Pointer, Authenticated: true, Actions: map[string]lfs.Action{batch.Operation: {Href: href}}})
	}
	replyJSON(c.w, http.StatusOK, answer)
	return nil
}

func replyJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", lfs.MediaType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // fails only if the guest has gone
}
