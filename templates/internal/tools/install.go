package tools

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"runtime"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/termtext"
	"sbx/pkg/api"
	"sbx/templates/internal/build"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
)

const layerFile = "layer.tar"

var (
	//go:embed manager.Dockerfile
	managerDockerfile []byte
	//go:embed install.py
	installScript string
)

// ErrUnknown is in the error for a name that conda-forge does not have.
var ErrUnknown = errors.New("conda-forge has no package")

// Manager gives the Dockerfile of the image in which tools are installed, and its context.
func Manager() (dockerfile []byte, files map[string][]byte) {
	return managerDockerfile, map[string][]byte{"pip.conf": thisHost().pipConfig()}
}

// A Layer is a tool's directory as an archive in the store.
type Layer struct {
	Tool
	build store.Build
}

// ID changes whenever the contents do.
func (l Layer) ID() string { return l.build.ID }

// absence records that conda-forge has no package of a name.
func absence(name string) store.Recipe {
	return store.Recipe{Kind: "absent", Inputs: []string{runtime.GOARCH, name}, Build: func(context.Context, *store.Job) error { return nil }}
}

// Get takes a tool's layer from the store, or else installs it in the guest of [Manager] that start gives.
// An unknown name that a create goes on without is looked up once, or each create would need that guest and the network.
func Get(ctx context.Context, s store.Store, t Tool, glibc string, start func(context.Context) (build.Guest, error)) (Layer, error) {
	b, err := s.Ensure(ctx, store.Recipe{
		Kind: "tool", Inputs: []string{installScript, runtime.GOARCH, glibc, t.Name, t.Version}, Title: t.String(), OwnErrors: true,
		Build: func(ctx context.Context, job *store.Job) error {
			if _, absent := s.Find(absence(t.Name)); absent && (t.Optional || t.File != "") {
				return outcome{}.explain(t, "", glibc)
			}
			channel, err := thisHost().channel()
			if err != nil {
				return err
			}
			guest, err := start(ctx)
			if err != nil {
				return err
			}
			defer guest.Close()
			progress.Step(ctx, "Installing %s from conda-forge (first use only)", t)
			version, err := install(ctx, guest, t, channel, glibc)
			if errors.Is(err, ErrUnknown) {
				_, _ = s.Ensure(ctx, absence(t.Name)) // without it the name is only looked up again
			}
			if err != nil {
				return err
			}
			if err := s.Delete(absence(t.Name)); err != nil {
				return err
			}
			progress.Step(ctx, "Keeping %s %s for later workspaces", t.Name, termtext.Line(version))
			return save(ctx, guest, t, job)
		},
	})
	return Layer{t, b}, err
}

// An outcome is what install.py prints. With no field set, no version matches.
type outcome struct {
	Installed, Conflict, Failure string
	// Others are the versions that there are.
	Others []string
}

func install(ctx context.Context, guest build.Guest, t Tool, channel, glibc string) (version string, err error) {
	order := map[string]string{
		"channel": channel, "platform": map[string]string{"amd64": "linux-64", "arm64": "linux-aarch64"}[runtime.GOARCH], "glibc": glibc,
		"name": t.condaName(), "version": t.condaVersion(), "dir": t.dir(), "links": ownPrograms,
	}
	if t.installsPrograms() {
		order["links"] = ""
	}
	// Input is in no log, as an argument would be.
	input, err := json.Marshal(order)
	if err != nil {
		return "", err
	}
	printed, said := &termtext.Clip{Tail: 1 << 20}, &termtext.Clip{Tail: 1 << 10}
	code, err := guest.Run(ctx, api.ExecRequest{Argv: []string{"python3", "-c", installScript}, User: "root"}, bytes.NewReader(input), printed, said)
	if err != nil {
		return "", err
	}
	var o outcome
	if json.Unmarshal(printed.End(), &o) != nil {
		o.Failure = fmt.Sprintf("the package manager ended with code %d: %s", code, said.End())
	}
	if o.Installed != "" {
		return o.Installed, nil
	}
	return "", o.explain(t, channel, glibc)
}

func (o outcome) explain(t Tool, channel, glibc string) error {
	asked, override := "", ""
	if t.File != "" {
		asked, override = fmt.Sprintf(", which %.200s asks for", termtext.Line(t.File)), "; it wins over --tool auto"
	}
	switch {
	case o.Failure != "":
		return problem.New(problem.Unavailable, "cannot install %s: %s", t, quote(o.Failure, channel)).
			Next("check that a workspace can reach conda-forge, or name a mirror with channel_alias in ~/.condarc")
	case o.Conflict != "":
		return problem.New(problem.Unavailable, "%s%s cannot be installed for glibc %s: %s", t, asked, glibc, quote(o.Conflict, channel)).
			Next("choose another version with --tool, or a newer image")
	case len(o.Others) == 0:
		return problem.New(problem.NotFound, "%w named %s%s", ErrUnknown, t.condaName(), asked).Next("check the name that it has there")
	}
	near := nearest(t.Version, o.Others)
	if len(near) == 0 {
		return problem.New(problem.NotFound, "conda-forge has no %s%s", t, asked).Next("use --tool %s for the newest%s", t.Name, override)
	}
	return problem.New(problem.NotFound, "conda-forge has no %s%s; the nearest versions are %s", t, asked, strings.Join(near, ", ")).
		Next("choose one, as with --tool %s@%s%s", t.Name, near[min(len(near), 3)-1], override)
}

// credentials are a user and a password, or conda's token, in an address.
var credentials = pattern(`(://)[^/\s]*@|(/t/)[^/\s]+`)

// quote makes what the manager said fit for an error.
func quote(said, channel string) string {
	said = credentials().ReplaceAllString(said, "$1$2")
	if u, err := url.Parse(channel); err != nil {
		said = strings.ReplaceAll(said, channel, "the mirror's address")
	} else if password, _ := u.User.Password(); password != "" {
		said = strings.ReplaceAll(said, password, "...")
	}
	return strings.ReplaceAll(termtext.Lines(fmt.Sprintf("%.1200s", strings.TrimSpace(said))), "\n", "\n    ")
}

// save copies the tool out of the guest, whose archive is not trusted.
func save(ctx context.Context, guest build.Guest, t Tool, job *store.Job) error {
	budget, err := rootfs.BudgetIn(job.Path(""))
	if err != nil {
		return err
	}
	r, w := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		said := &termtext.Clip{Tail: 1 << 10}
		pack := api.ExecRequest{Argv: []string{"tar", "--create", "--numeric-owner", "--blocking-factor=512", "--directory=/", t.dir()[1:]}, User: "root"}
		code, err := guest.Run(ctx, pack, nil, w, said)
		if err == nil && code != 0 {
			err = fmt.Errorf("pack %s: %s", t, termtext.Line(string(said.End())))
		}
		w.CloseWithError(err)
		sent <- err
	}()
	err = rootfs.Create(job.Path(layerFile), func(layer io.Writer) error { return rootfs.Clean(layer, r, budget) })
	r.CloseWithError(err)
	return cmp.Or(err, <-sent)
}

// Lay puts the tool into a tree. It belongs to the user, so that `pip install` and `npm install -g` need no sudo.
func (l Layer) Lay(ctx context.Context, tree *rootfs.Tree, owner Survey) error {
	if err := tree.Apply(ctx, l.build.Path(layerFile)); err != nil {
		return fmt.Errorf("add %s to the image: %w", l.Tool, err)
	}
	_, top, err := tree.Resolve(l.dir(), false)
	if top == nil {
		return cmp.Or(err, fmt.Errorf("the layer of %s is empty", l.Tool))
	}
	return top.Walk("", func(_ string, n *rootfs.Node) error {
		n.Header.Uid, n.Header.Gid, n.Header.Uname, n.Header.Gname = owner.UID, owner.GID, "", ""
		return nil
	})
}
