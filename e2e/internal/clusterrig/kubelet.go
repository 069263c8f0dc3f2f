package clusterrig

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"sbx/e2e/internal/rig"
)

// A workload is the chart's routers or its nodes, as the API server has them.
type workload struct {
	podSpec
	// files has the contents of each volume that comes from the API server, which may be away when a pod starts again.
	files   map[string]map[string][]byte
	secrets []string
}

func (r *release) secret(name string) (map[string][]byte, error) {
	var secret struct{ Data map[string][]byte }
	err := r.call("GET", "/api/v1/namespaces/"+r.Namespace+"/secrets/"+name, nil, &secret)
	return secret.Data, err
}

func (r *release) fetch(path string) (*workload, error) {
	var object struct {
		Spec struct{ Template struct{ Spec podSpec } }
	}
	if err := r.call("GET", "/apis/apps/v1/namespaces/"+r.Namespace+path, nil, &object); err != nil {
		return nil, err
	}
	w := &workload{podSpec: object.Spec.Template.Spec, files: map[string]map[string][]byte{}}
	for _, v := range w.Volumes {
		var err error
		if v.Secret != nil {
			w.files[v.Name], err = r.secret(v.Secret.SecretName)
		} else if v.Projected != nil {
			var granted struct{ Status struct{ Token string } }
			err = r.call("POST", "/api/v1/namespaces/"+r.Namespace+"/serviceaccounts/"+w.ServiceAccountName+"/token",
				map[string]any{"spec": map[string]int{"expirationSeconds": 86400}}, &granted)
			w.files[v.Name] = map[string][]byte{"token": []byte(granted.Status.Token), "ca.crt": r.certificate}
		}
		if err != nil {
			return nil, err
		}
	}
	for _, from := range w.Containers[0].EnvFrom {
		data, err := r.secret(from.SecretRef.Name)
		if err != nil {
			return nil, err
		}
		for name, value := range data {
			w.secrets = append(w.secrets, name+"="+string(value))
		}
	}
	return w, nil
}

// expand gives the container's arguments and environment on a pod.
func (r *release) expand(w *workload, p *pod) (args, env []string) {
	env = append([]string{"KUBERNETES_SERVICE_HOST=" + r.api.Address, "KUBERNETES_SERVICE_PORT=" + apiPort}, w.secrets...)
	var references []string
	for _, v := range w.Containers[0].Env {
		value := cmp.Or(v.Value, map[string]string{"spec.nodeName": p.Name, "status.podIP": p.Address}[v.ValueFrom.FieldRef.FieldPath])
		env, references = append(env, v.Name+"="+value), append(references, "$("+v.Name+")", value)
	}
	for _, arg := range w.Containers[0].Args {
		args = append(args, strings.NewReplacer(references...).Replace(arg))
	}
	for name, from := range map[string]string{"SBX_TIMEOUT_SCALE": "SBX_TIMEOUT_SCALE", "SBX_DRIVER": "SBX_TEST_DRIVER", "GORACE": "GORACE"} {
		if value := os.Getenv(from); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return args, env
}

func (w *workload) volume(m mount) volume {
	return w.Volumes[slices.IndexFunc(w.Volumes, func(v volume) bool { return v.Name == m.Name })]
}

// source gives the directory that holds a volume. Only a host path outlasts the pod.
func (w *workload) source(p *pod, m mount) (string, error) {
	v, dir := w.volume(m), filepath.Join(p.dir, m.Name)
	if path, below := strings.CutPrefix(strings.TrimPrefix(m.MountPath, "/var"), "/run/"); below {
		dir = filepath.Join(p.dir, "run", path)
	}
	if v.HostPath != nil {
		return dir, os.MkdirAll(dir, 0o755)
	}
	err := errors.Join(os.RemoveAll(dir), writeFiles(dir, w.files[m.Name]))
	if v.EmptyDir != nil {
		err = errors.Join(err, os.Chmod(dir, 0o777))
	}
	return dir, err
}

// onHost runs the sbx under test with the host's files. Volumes below /run are mounted where the chart
// says. For the others the variables are changed, so that a node can share the cache's files by hard links.
func (r *release) onHost(w *workload, p *pod) (*exec.Cmd, error) {
	args, env := r.expand(w, p)
	var moves []string
	for _, m := range w.Containers[0].VolumeMounts {
		dir, err := w.source(p, m)
		if err != nil {
			return nil, err
		}
		if !strings.Contains(m.MountPath, "/run/") {
			moves = append(moves, "="+m.MountPath, "="+dir)
		}
	}
	for i := range env {
		env[i] = strings.NewReplacer(moves...).Replace(env[i])
		if cache, is := strings.CutPrefix(env[i], "SBX_CACHE="); is {
			if err := seed(cache); err != nil {
				return nil, fmt.Errorf("fill the cache: %w", err)
			}
		}
	}
	env = append(env, mountVariable+"=/run="+filepath.Join(p.dir, "run"), "SBX_FAULTS="+filepath.Join(p.dir, "faults"))
	return contained(env, append([]string{rig.Binary()}, args...)...), nil
}

// seed gives a new node what the tests' cache has built, as the image does.
func seed(cache string) error {
	if _, err := os.Stat(cache); err == nil {
		return nil
	}
	from := os.Getenv("SBX_TEST_CACHE")
	return fs.WalkDir(os.DirFS(from), ".", func(path string, entry fs.DirEntry, err error) error {
		top, _, _ := strings.Cut(path, "/")
		switch source, target := filepath.Join(from, path), filepath.Join(cache, path); {
		case err != nil:
		case entry.IsDir() && !slices.Contains([]string{".", "templates", "runtimes", "bases"}, top):
			err = fs.SkipDir
		case entry.IsDir():
			err = os.Mkdir(target, 0o700)
		case strings.HasSuffix(path, ".lock"), strings.HasSuffix(path, ".log"):
		case os.Link(source, target) != nil:
			err = exec.Command("cp", "-a", source, target).Run()
		}
		// Other tests use that cache meanwhile.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}
