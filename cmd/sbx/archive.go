package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sbx/internal/base/problem"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) snapshotExport() *cobra.Command {
	var output string
	var verify, asJSON bool
	cmd := &cobra.Command{
		Use:   "export SNAPSHOT [FILE | ADDRESS]",
		Short: "Write a snapshot to a file, to standard output or to S3",
		Long: `Write a snapshot as one archive, to a file or to standard output. It holds all that the workspace
had in its files, its memory and its environment, and none of its secrets or its access to repositories.

To s3://BUCKET/PREFIX/NAME it sends only the layers that the store s3://BUCKET/PREFIX lacks, and prints
the address. An address that ends in / gets the snapshot's name.`,
		Example: "  sbx snapshot export ready ready.sbx\n  sbx snapshot export ready | ssh server sbx snapshot import\n  sbx snapshot export ready s3://bucket/sbx/",
		Args:    needs(1, "SNAPSHOT"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) == 2 {
				output = args[1]
			}
			if inS3(output) {
				sent, err := c.ExportToStore(ctx, args[0], api.ExportRequest{Address: output, Verify: verify})
				if err != nil {
					return err
				}
				return a.reportSent(asJSON, sent)
			}
			if verify || asJSON {
				return problem.New(problem.Invalid, "--verify and --json are for an export to S3").Next("leave them out, or give an address like s3://BUCKET/PREFIX/")
			}
			if output == "-" && term.IsTerminal(int(a.stdout.Fd())) {
				return problem.New(problem.Invalid, "the archive is binary, and will not be written to a terminal").Next("name a file, or pipe it")
			}
			archive, err := c.ExportSnapshot(ctx, args[0])
			if err != nil {
				return err
			}
			defer archive.Close()
			write := func(w io.Writer) error {
				_, err := io.Copy(w, &counted{Reader: archive, display: a.progress, step: api.Progress{Step: "Exporting " + args[0], Bytes: true}})
				if errors.Is(err, io.ErrUnexpectedEOF) {
					err = problem.New(problem.Unavailable, "the export ended before the archive was complete").Next("try again; daemon.log in the state directory says why")
				}
				return cmp.Or(context.Cause(ctx), err)
			}
			if output == "-" {
				return write(a.stdout)
			}
			return writeTo(output, write)
		}),
	}
	cmd.Flags().StringVarP(&output, "output", "o", "-", "another way to name the `file`")
	verifyFlag(cmd, &verify)
	jsonFlag(cmd, &asJSON)
	return cmd
}

// writeTo replaces a file whole or not at all. A pipe or a device is written as it is.
func writeTo(path string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	var err error
	if info, statErr := os.Stat(path); statErr != nil || info.Mode().IsRegular() {
		err = durable.Write(path, 0o600, write)
	} else if f, openErr := os.OpenFile(path, os.O_WRONLY, 0); openErr == nil {
		err = errors.Join(write(f), f.Close())
	} else {
		err = openErr
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return problem.New(problem.Unavailable, "cannot write %s: %v", path, failed.Err).Next("name a file in a directory that has room, and that you can write")
	}
	return err
}

func (a *app) snapshotImport() *cobra.Command {
	var name string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "import [FILE | ADDRESS [SNAPSHOT]]",
		Short: "Make a snapshot from an archive or from S3, and print its name",
		Long: `Make a snapshot from an archive in a file or on standard input, and print its name.
From an address in S3 it fetches only what this host lacks.
Its processes go on where the runtime and the CPU match. Elsewhere it boots from its disk.`,
		Example: "  sbx snapshot import ready.sbx\n  sbx snapshot import --name other < ready.sbx\n  sbx snapshot import s3://bucket/sbx/ready",
		Args:    needs(2),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) (err error) {
			if len(args) == 2 {
				name = args[1]
			}
			if len(args) > 0 && inS3(args[0]) {
				s, err := c.ImportFromStore(ctx, api.ImportRequest{Address: args[0], Name: name})
				if err != nil {
					return err
				}
				return a.report(asJSON, s, []string{s.Name})
			}
			file := a.stdin
			if len(args) > 0 && args[0] != "-" {
				if file, err = os.Open(args[0]); err != nil {
					return problem.New(problem.NotFound, "%w", err).Next("check the path")
				}
				defer file.Close()
			}
			info, err := file.Stat()
			if err != nil || info.IsDir() || term.IsTerminal(int(file.Fd())) {
				return problem.New(problem.Invalid, "there is no archive to read").Next("name a file from `sbx snapshot export`, or pipe one in")
			}
			s, err := c.ImportSnapshot(ctx, name, &counted{Reader: file, display: a.progress, step: api.Progress{Step: "Importing", Total: info.Size(), Bytes: true}})
			if err != nil {
				return err
			}
			return a.report(asJSON, s, []string{s.Name})
		}),
	}
	cmd.Flags().StringVar(&name, "name", "", "use this `name` in place of the archive's own")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// counted shows how much has been read.
type counted struct {
	io.Reader
	display *display
	step    api.Progress
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.step.Done += int64(n)
	c.display.show(c.step)
	return n, err
}
