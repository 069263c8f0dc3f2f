package clusterrig

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// An image is unpacked once for all the pods of a release, whose roots are read-only.
type image struct {
	root string
	v1.Config
}

func unpack(archive, root string) (*image, error) {
	img, err := tarball.ImageFromPath(archive, nil)
	if err != nil {
		return nil, err
	}
	config, unreadable := img.ConfigFile()
	layers, err := img.Layers()
	if err := errors.Join(unreadable, err, os.MkdirAll(root, 0o755)); err != nil {
		return nil, err
	}
	for _, layer := range layers {
		content, err := layer.Uncompressed()
		if err != nil {
			return nil, err
		}
		cmd := exec.Command("tar", "-xp", "--numeric-owner", "-C", root)
		cmd.Stdin = content
		if _, err := output(cmd); errors.Join(err, content.Close()) != nil {
			return nil, fmt.Errorf("unpack %s: %w", archive, err)
		}
	}
	return &image{root, config.Config}, nil
}

type object = map[string]any

// underRunc runs the image as a container runtime would for the chart's pod. runc has no default
// profile for seccomp, so a pod that asks for that runs without one. None asks for another.
func (r *release) underRunc(w *workload, p *pod) (*exec.Cmd, error) {
	security := w.Containers[0].SecurityContext
	if security.Privileged || !security.ReadOnlyRootFilesystem || !slices.Equal(security.Capabilities.Drop, []string{"ALL"}) {
		return nil, errors.New("the rig runs only containers that drop all capabilities and have a read-only root")
	}
	mounts, err := w.mounts(p)
	if err != nil {
		return nil, err
	}
	var caps []string
	for _, name := range security.Capabilities.Add {
		caps = append(caps, "CAP_"+name)
	}
	args, env := r.expand(w, p)
	config, err := json.Marshal(object{
		"ociVersion": "1.0.2", "hostname": p.Name, "root": object{"path": r.image.root, "readonly": true}, "mounts": mounts,
		"process": object{
			"args": slices.Concat(r.image.Entrypoint, args), "env": slices.Concat(r.image.Env, env, []string{"AWS_EC2_METADATA_DISABLED=true"}), "cwd": "/",
			"user":            object{"uid": security.RunAsUser, "gid": security.RunAsGroup, "additionalGids": []int{w.SecurityContext.FSGroup}},
			"capabilities":    object{"bounding": caps, "effective": caps, "permitted": caps},
			"noNewPrivileges": security.AllowPrivilegeEscalation != nil && !*security.AllowPrivilegeEscalation,
		},
		// The network's namespace is the one in which runc starts. The paths are those that the kubelet hides.
		"linux": object{
			"namespaces": []object{{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}, {"type": "uts"}},
			"resources":  object{"devices": []object{{"allow": false, "access": "rwm"}}},
			"maskedPaths": strings.Fields("/proc/asound /proc/acpi /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats /proc/timer_list " +
				"/proc/timer_stats /proc/sched_debug /proc/scsi /sys/firmware /sys/devices/virtual/powercap"),
			"readonlyPaths": strings.Fields("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"),
		},
	})
	if err := errors.Join(err, r.deleteContainer(p), writeFiles(p.dir, map[string][]byte{"config.json": config})); err != nil {
		return nil, err
	}
	return contained(nil, "runc", "--root", p.dir+".runc", "run", "--bundle", p.dir, r.containerID(p)), nil
}

// containerID also names its cgroups, which are the host's.
func (r *release) containerID(p *pod) string {
	return filepath.Base(r.dir) + "-" + r.Namespace + "-" + p.Name
}

func (r *release) deleteContainer(p *pod) error {
	_, err := output(exec.Command("runc", "--root", p.dir+".runc", "delete", "--force", r.containerID(p)))
	return err
}

func (w *workload) mounts(p *pod) ([]object, error) {
	var mounts []object
	add := func(kind, source, destination, options string) {
		mounts = append(mounts, object{"type": kind, "source": source, "destination": destination, "options": strings.Fields(options)})
	}
	add("proc", "proc", "/proc", "nosuid noexec nodev")
	add("tmpfs", "tmpfs", "/dev", "nosuid strictatime mode=755 size=65536k")
	add("devpts", "devpts", "/dev/pts", "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5")
	add("tmpfs", "shm", "/dev/shm", "nosuid noexec nodev mode=1777 size=65536k")
	add("sysfs", "sysfs", "/sys", "nosuid noexec nodev ro")
	add("cgroup", "cgroup", "/sys/fs/cgroup", "nosuid noexec nodev ro")
	for _, m := range w.Containers[0].VolumeMounts {
		dir, err := w.source(p, m)
		if err != nil {
			return nil, err
		}
		add("bind", dir, m.MountPath, map[bool]string{true: "rbind ro", false: "rbind rw"}[m.ReadOnly])
		for name := range w.files[m.Name] {
			mode, group := w.mode(m), w.SecurityContext.FSGroup
			if group != 0 {
				mode |= 0o440
			}
			if err := errors.Join(os.Chown(filepath.Join(dir, name), 0, group), os.Chmod(filepath.Join(dir, name), mode)); err != nil {
				return nil, err
			}
		}
	}
	return mounts, nil
}

func (w *workload) mode(m mount) fs.FileMode {
	v := w.volume(m)
	if v.Secret != nil {
		return v.Secret.DefaultMode
	}
	return v.Projected.DefaultMode
}

// Root says whether the tests have every user ID, as runc and tenants' own users need. An ordinary user's namespace has one.
func Root() bool {
	mapped, _ := os.ReadFile("/proc/self/uid_map")
	return os.Geteuid() == 0 && strings.Contains(string(mapped), "4294967295")
}
