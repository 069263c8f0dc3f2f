package build

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/proto/buildproto"
	"sbx/internal/sys/payload"
	"sbx/pkg/api"
)

// pipe joins two functions, and gives the first error of either.
func pipe(produce func(io.Writer) error, consume func(io.Reader) error) error {
	r, w := io.Pipe()
	var group errgroup.Group
	group.Go(func() error {
		err := produce(w)
		w.CloseWithError(err)
		return err
	})
	err := consume(r)
	r.CloseWithError(err)
	produceErr := group.Wait()
	return cmp.Or(err, produceErr)
}

// prepare has a guest running with the stage's files as they are now.
func (s *stage) prepare(ctx context.Context, mounts []mount) (err error) {
	if s.guest == nil {
		if s.guest, err = s.Start(ctx, s.baseName, s.base); err != nil {
			return err
		}
		s.inGuest = 1
	}
	missing := s.archives[s.inGuest:]
	if s.noted && len(missing)+len(mounts) == 0 {
		return nil
	}
	args := []string{buildproto.Prepare}
	for _, m := range mounts {
		args = append(args, m.argument())
	}
	s.inGuest, s.noted = len(s.archives), true
	return pipe(
		func(w io.Writer) error {
			for _, archive := range missing {
				if err := copyFile(w, archive); err != nil {
					return err
				}
			}
			return writeMounts(w, mounts)
		},
		func(r io.Reader) error { return s.help(ctx, r, io.Discard, args...) })
}

func copyFile(w io.Writer, name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// help runs sbx's own helper in the guest.
func (s *stage) help(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	argv, err := payload.HelperArgv(append([]string{buildproto.Mode}, args...)...)
	if err != nil {
		return err
	}
	// An image's settings for its own programs must not be applied to this one.
	command := api.ExecRequest{Argv: argv, User: "0:0", Workdir: "/", Env: map[string]string{"LD_PRELOAD": "", "LD_AUDIT": ""}}
	var said []byte
	code, err := s.guest.Run(ctx, command, stdin, stdout, writeFunc(func(p []byte) (int, error) {
		said = append(said, p[:min(len(p), 400-len(said))]...)
		return len(p), nil
	}))
	complaint := cmp.Or(termtext.Line(strings.TrimSpace(strings.TrimPrefix(string(said), "sbx agent: "))), fmt.Sprint("exit code ", code))
	switch {
	case err != nil || code == 0:
		return err
	case args[0] == buildproto.Fetch:
		return problem.New(problem.Unavailable, "the download failed: %s", complaint).Next("check the address, and that a workspace can reach it")
	}
	return problem.New(problem.Unavailable, "the files of the step could not be moved: %s", complaint).Next("if the guest's disk is full, try a larger --disk")
}

func (s *stage) stopGuest() {
	if s.guest != nil {
		s.guest.Close()
		s.guest = nil
	}
}
