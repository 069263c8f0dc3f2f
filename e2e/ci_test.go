package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testcache"
)

// TestTheCIExamples plays the part of each service: a job has a new state directory and
// a shallow clone, and nothing from the last job but what the workflow caches.
func TestTheCIExamples(t *testing.T) {
	t.Parallel()
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readText(t, "../docs/guide/ci.md"), -1)
	rig.Equal(t, "workflows", len(blocks), 2)
	t.Run("GitHub", func(t *testing.T) {
		var workflow struct {
			Jobs map[string]struct{ Steps []gitHubStep }
		}
		rig.Must(t, yaml.Unmarshal([]byte(blocks[0][1]), &workflow))
		twoJobs(t, func(job ciJob) string { return job.onGitHub(workflow.Jobs["test"].Steps) })
	})
	t.Run("GitLab", func(t *testing.T) {
		var jobs map[string]gitLabJob
		rig.Must(t, yaml.Unmarshal([]byte(blocks[1][1]), &jobs))
		twoJobs(t, func(job ciJob) string { return job.onGitLab(jobs["test"]) })
	})
}

type ciJob struct {
	*rig.Host
	origin, clone string
	// cache is a directory that outlasts the job.
	cache string
}

// twoJobs runs a job, and another after two more commits. Each gives what its test.sh reported.
func twoJobs(t *testing.T, run func(ciJob) string) {
	t.Parallel()
	author, cache := rig.New(t), t.TempDir()
	origin := author.Repo("app", map[string]string{"setup.sh": "echo ready >~/set-up\n", "test.sh": "cat version ~/set-up 2>/dev/null | xargs | tee report.txt\n", "version": ""})
	for _, version := range []string{"miss", "hit"} {
		author.Git(origin, "commit", "-q", "--allow-empty", "-m", "between the jobs")
		author.WriteFiles(origin, map[string]string{"version": version + "\n"})
		author.Git(origin, "commit", "-qam", version)
		t.Run(version, func(t *testing.T) {
			h := rig.New(t, "PATH="+filepath.Dir(rig.Binary())+":"+os.Getenv("PATH"))
			job := ciJob{h, origin, h.Dir + "/app", cache}
			h.Git(h.Dir, "clone", "-q", "--depth=1", "file://"+origin, job.clone)
			if report := run(job); !strings.HasPrefix(report, version) {
				t.Errorf("the job tested %q", report)
			}
		})
	}
}

func (j ciJob) shell(script string) string {
	cmd := j.Tool("bash", "-ec", script)
	cmd.Dir = j.clone
	return j.Output(cmd)
}

// restore moves a path out of the cache, and back once the job is done.
func (j ciJob) restore(path string) (hit bool, save func()) {
	cached, restored := filepath.Join(j.cache, path), filepath.Join(j.clone, path)
	return os.Rename(cached, restored) == nil, func() { rig.Must(j.T, os.Rename(restored, cached)) }
}

type gitHubStep struct {
	Uses, If, Run string
	With          struct{ Path string }
}

func (j ciJob) onGitHub(steps []gitHubStep) (output string) {
	hit := false
	for _, step := range steps {
		switch {
		case strings.HasPrefix(step.Uses, "actions/cache@"):
			var save func()
			hit, save = j.restore(step.With.Path)
			defer save()
		case strings.HasPrefix(step.Uses, "actions/checkout@"), strings.HasPrefix(step.Run, "sudo "): // the latter prepares the runner
		case step.Uses != "", step.If != "" && step.If != "steps.cache.outputs.cache-hit != 'true'":
			j.T.Fatalf("this test does not know the step %+v", step)
		case step.If == "" || !hit:
			output = j.shell(step.Run)
		}
	}
	output = output[strings.LastIndex(output, "\n")+1:]
	if !strings.HasSuffix(output, " ready") {
		j.T.Errorf("the job ran without the set-up: %q", output)
	}
	return output
}

type gitLabJob struct {
	Variables        map[string]string
	Cache, Artifacts struct{ Paths []string }
	Script           []string
}

func (j ciJob) onGitLab(job gitLabJob) string {
	j.Git(j.clone, "checkout", "-q", "--detach")
	j.Host = j.With("CI_PROJECT_DIR="+j.clone, "CI_COMMIT_SHA="+j.Git(j.clone, "rev-parse", "HEAD"))
	for name, value := range job.Variables {
		j.Host = j.With(name + "=" + strings.ReplaceAll(value, "$CI_PROJECT_DIR", j.clone))
	}
	hit, save := j.restore(job.Cache.Paths[0])
	defer save()
	if !hit {
		// What takes minutes to build is lent even on a miss, except in a long run.
		dir := filepath.Join(j.clone, job.Cache.Paths[0])
		rig.Must(j.T, os.Mkdir(dir, 0o700))
		for _, part := range rig.Effort([]string{"templates", "runtimes"}, nil) {
			shared := filepath.Join(string(testcache.Dir(j.T)), part)
			rig.Must(j.T, os.MkdirAll(shared, 0o700))
			rig.Must(j.T, os.Symlink(shared, filepath.Join(dir, part)))
		}
	}
	j.shell(strings.Join(job.Script, "\n"))
	j.Sbx("daemon", "stop")
	return j.shell("cat " + job.Artifacts.Paths[0])
}
