// Command image builds the container image of routers and nodes, with no Docker.
//
//	go run ./packaging/image -sbx bin/sbx [-version V] [-o FILE] [-push REPOSITORY]
//
// The image is for this host's architecture. It needs mmdebstrap, and uses the mirror that templates are built from.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/templates"
)

type options struct{ program, version, file, repository string }

func main() {
	var o options
	flag.StringVar(&o.program, "sbx", "", "the sbx to put in it, built without cgo")
	flag.StringVar(&o.version, "version", "0.0.0", "its tag, which is to be the chart's version")
	flag.StringVar(&o.file, "o", "", "write it to this archive")
	flag.StringVar(&o.repository, "push", "", "push it to this repository, with the credentials that Docker or Podman would use")
	flag.Parse()
	if o.program == "" || o.file == "" && o.repository == "" || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "image: give -sbx, and -o or -push")
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := build(ctx, o)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err, problem.From(err).Hint)
		os.Exit(1)
	}
}

func build(ctx context.Context, o options) error {
	if _, _, err := o.tags(); err != nil {
		return err
	}
	if err := checkProgram(o.program); err != nil {
		return err
	}
	cache, err := layout.FindCache()
	if err != nil {
		return err
	}
	template, err := templates.Get(ctx, cache, templates.Default)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "sbx-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	system, err := bootstrap(ctx, scratch, template.Tar)
	if err != nil {
		return err
	}
	img, err := assemble(scratch, system, template.Tar, o)
	if err != nil {
		return err
	}
	return publish(ctx, img, o)
}

func (o options) tags() (local, pushed name.Tag, err error) {
	local, err = name.NewTag("sbx:" + o.version)
	if err == nil && o.repository != "" {
		// Without a registry's name, the library would pick a public one.
		pushed, err = name.NewTag(o.repository+":"+o.version, name.StrictValidation)
	}
	return local, pushed, err
}

func publish(ctx context.Context, img v1.Image, o options) error {
	local, pushed, err := o.tags()
	if err == nil && o.file != "" {
		if err = tarball.WriteToFile(o.file+".partial", local, img); err != nil {
			return errors.Join(err, os.RemoveAll(o.file+".partial"))
		}
		err = os.Rename(o.file+".partial", o.file)
	}
	if err == nil && o.repository != "" {
		err = remote.Write(pushed, img, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	}
	return err
}
