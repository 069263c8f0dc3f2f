package main

import (
	"github.com/spf13/pflag"

	"sbx/internal/base/imageref"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// applyImage reads --image. It resolves a path here, because the daemon has another working directory.
func applyImage(req *api.CreateRequest, flags *pflag.FlagSet) (err error) {
	flag := flags.Lookup("image")
	if !flag.Changed {
		return nil
	}
	if req.Image, err = imageref.Absolute(flag.Value.String()); err == nil && req.Image == "" {
		return problem.New(problem.Invalid, "--image is empty").Next("name an image, or leave the flag out")
	}
	// A template that is only a standing setting gives way.
	if !flags.Changed("template") {
		req.Template = ""
	}
	return err
}
