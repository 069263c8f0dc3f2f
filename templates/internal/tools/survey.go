package tools

import (
	"bytes"
	"cmp"
	"context"
	"path"
	"slices"
	"strconv"
	"strings"

	"sbx/internal/base/envvar"
	"sbx/internal/base/units"
	"sbx/internal/sys/durable"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

const (
	surveyFile   = "survey.json"
	surveyFormat = 1
	// maxSurveyed is the most that is read of one of an image's files.
	maxSurveyed = 32 * units.MiB
)

// A Survey is what has to be known of an image before something is added to it.
type Survey struct {
	// Glibc is the newest of conda-forge's baselines that the image meets. It is empty if it has no glibc.
	Glibc string `json:"glibc"`
	UID   int    `json:"uid"`
	GID   int    `json:"gid"`
	Home  string `json:"home"`
	// Lacks are those of the files asked about that are missing.
	Lacks []string `json:"lacks"`
}

// Look surveys an image for a user, once. Each of files is a path, or the name of a program.
func Look(ctx context.Context, s store.Store, img stored.Image, user string, files ...string) (survey Survey, err error) {
	b, err := s.Ensure(ctx, store.Recipe{
		Kind: "survey", Inputs: append([]string{strconv.Itoa(surveyFormat), img.ID, user}, files...), Title: "a survey of the image",
		Build: func(ctx context.Context, job *store.Job) error {
			tree := rootfs.New()
			defer tree.Close()
			if err := tree.Apply(ctx, img.Tar); err != nil {
				return err
			}
			return durable.WriteRecord(job.Path(surveyFile), surveyFormat, surveyOf(tree, ImagePath(img.Config.Env), user, files))
		},
	})
	if err == nil {
		err = durable.ReadRecord(b.Path(surveyFile), surveyFormat, &survey)
	}
	return survey, err
}

// ImagePath is the PATH of commands in an image that has env.
func ImagePath(env []string) string { return cmp.Or(envvar.Map(env)["PATH"], envvar.DefaultPath) }

func surveyOf(tree *rootfs.Tree, searchPath, user string, files []string) Survey {
	survey := Survey{Glibc: glibcOf(tree)}
	user, _, _ = strings.Cut(cmp.Or(user, "root"), ":")
	survey.UID, _ = strconv.Atoi(user)                     // a number needs no entry
	passwd, _ := tree.ReadFile("/etc/passwd", maxSurveyed) // nor does root
	for line := range strings.Lines(string(passwd)) {
		if entry := strings.Split(line, ":"); len(entry) == 7 && (entry[0] == user || entry[2] == user) {
			survey.UID, _ = strconv.Atoi(entry[2])
			survey.GID, _ = strconv.Atoi(entry[3])
			survey.Home = strings.TrimRight(entry[5], "/")
			break
		}
	}
	for _, file := range files {
		dirs := strings.Split(searchPath, ":")
		if path.IsAbs(file) {
			dirs = []string{"/"}
		}
		if !slices.ContainsFunc(dirs, func(dir string) bool { _, node, _ := tree.Resolve(path.Join(dir, file), true); return node != nil }) {
			survey.Lacks = append(survey.Lacks, file)
		}
	}
	return survey
}

// glibcOf goes by the versions of symbols in the library. Alpine's stand-in for glibc has none.
func glibcOf(tree *rootfs.Tree) string {
	for _, dir := range []string{"/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu", "/lib64", "/usr/lib64", "/usr/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu"} {
		library, _ := tree.ReadFile(dir+"/libc.so.6", maxSurveyed)
		for _, baseline := range []string{"2.34", "2.28", "2.17"} {
			if bytes.Contains(library, []byte("\x00GLIBC_"+baseline+"\x00")) {
				return baseline
			}
		}
	}
	return ""
}
