package main

import (
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
)

// composeFlags are the flags of a create that tell of a Compose project.
type composeFlags struct{ api.Compose }

func (o *composeFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&o.Files, "compose", nil, "run the services of this Compose `file`, or of this directory's; may be repeated, for overrides")
	flags.StringArrayVar(&o.Profiles, "profile", nil, "also run the services of this Compose `profile`")
	flags.StringArrayVar(&o.Services, "service", nil, "run only this Compose `service`, and what it depends on; may be repeated")
}

// apply names each file as the daemon needs it: by its path in the repository, or else by its
// absolute one. Without --repo, the repository is the one that holds the first file.
func (o *composeFlags) apply(req *api.CreateRequest) error {
	req.Compose = api.Compose{Profiles: o.Profiles, Services: o.Services}
	repoGiven := req.Repo != ""
	for i, file := range o.Files {
		if file == "" {
			return problem.New(problem.Invalid, "--compose is empty").Next("name a Compose file, or its directory")
		}
		name, top, within := findOnHost(file)
		if i == 0 && req.Repo == "" && req.From == "" {
			req.Repo = top
		}
		repoTop := ""
		if req.Repo != "" && gitsync.IsLocal(req.Repo) {
			repoTop, _ = host.WorkingTree(req.Repo)
		}
		_, notInRepo := os.Stat(filepath.Join(repoTop, file))
		switch {
		case top != "" && top == repoTop:
			name = within
		case req.Repo != "" && filepath.IsLocal(file) && (name == "" || repoGiven && notInRepo == nil):
			name = file
		case name == "":
			return problem.New(problem.NotFound, "there is no Compose file %q", file).Next("check the path; with --repo it may also start at the top of the repository")
		}
		req.Compose.Files = append(req.Compose.Files, name)
	}
	return nil
}

// findOnHost gives a file's absolute path if it exists, and its place in a working tree if it has one.
func findOnHost(file string) (name, top, within string) {
	name, err := filepath.Abs(file)
	info, missing := os.Stat(name)
	if err != nil || missing != nil {
		return "", "", ""
	}
	dir, base := name, ""
	if !info.IsDir() {
		dir, base = filepath.Split(name)
	}
	top, within = host.WorkingTree(dir)
	return name, top, filepath.Join(within, base)
}
