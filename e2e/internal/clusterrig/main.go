// Package clusterrig gives tests a cluster: a real etcd, API server and SeaweedFS, the chart
// installed by Helm, and its pods started from their own specifications, as a kubelet would.
//
// The tests themselves run in new network, PID and mount namespaces. Nothing can leave
// those, the host's network does not change, and every process ends with them.
package clusterrig

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testcache"
)

// dirVariable names the directory that has all of the rig's files. It is set only inside the namespaces.
const dirVariable = "SBX_TEST_CLUSTER"

// absent says why this host can have no cluster.
var absent error

// Main is the TestMain of tests that use a cluster. Nodes cannot reach a mirror,
// so it first builds the templates that they are to have.
func Main(m *testing.M, templates ...string) int {
	if len(os.Args) > 1 && os.Args[1] == initRole {
		return runInit(os.Args[2:])
	}
	if flag.Parse(); os.Getenv(dirVariable) != "" || testing.Short() || flag.Lookup("test.list").Value.String() != "" {
		return m.Run()
	}
	if absent = check(); absent != nil {
		return m.Run()
	}
	code, err := runInside(templates)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

func check() error {
	for _, name := range []string{"etcd", "kube-apiserver", "kubectl", "helm", "weed"} {
		if _, err := exec.LookPath(program(name)); err != nil {
			return fmt.Errorf("%s is not installed; scripts/test installs it, with micromamba", name)
		}
	}
	probe := exec.Command(os.Args[0], initRole, "true")
	probe.SysProcAttr = namespaces()
	if out, err := probe.CombinedOutput(); err != nil {
		return fmt.Errorf("this host allows no namespaces: %w %s", err, out)
	}
	return nil
}

func namespaces() *syscall.SysProcAttr {
	// In a session of its own, the first process outlives a signal to the tests' group, and can clean up.
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWNS, Setsid: true}
	if os.Geteuid() != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attr
}

func runInside(templates []string) (int, error) {
	cache, err := testcache.Find()
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "sbx-cluster")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	// Tenants' daemons are other users.
	if err := os.Chmod(dir, 0o755); err != nil {
		return 0, err
	}
	if rig.Binary() == "" {
		if err := errors.Join(rig.Build(filepath.Join(dir, "sbx")), os.Setenv("SBX_TEST_BINARY", filepath.Join(dir, "sbx"))); err != nil {
			return 0, err
		}
	}
	if err := warm(filepath.Join(dir, "warm"), string(cache), templates); err != nil {
		return 0, err
	}
	lifeline, held, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer held.Close()

	cmd := exec.Command(os.Args[0], append([]string{initRole}, os.Args...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.Contains(strings.ToLower(entry), "_proxy=") || strings.HasPrefix(entry, "AWS_") || strings.HasPrefix(entry, "KUBE")
	})
	// SBX_TEST_OUTSIDE tells the tests of outside SDKs that nothing can leave.
	cmd.Env = append(cmd.Env, dirVariable+"="+dir, ownedVariable+"="+dir, "TMPDIR="+dir, "SBX_TEST_CACHE="+string(cache), "SBX_TEST_OUTSIDE=1")
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles, cmd.SysProcAttr = os.Stdout, os.Stderr, []*os.File{lifeline}, namespaces()
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

// warm leaves the templates, and a base of each, in the cache.
func warm(home, cache string, templates []string) error {
	sbx := func(args ...string) error {
		cmd := exec.Command(rig.Binary(), args...)
		cmd.Env = append(os.Environ(), "SBX_HOME="+home, "SBX_CACHE="+cache, "SBX_HOST=local", "SBX_POOL=0",
			"SBX_CONFIG="+os.DevNull, "SBX_DRIVER="+os.Getenv("SBX_TEST_DRIVER"))
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("sbx %s: %w\n%s", strings.Join(args, " "), err, out)
		}
		return nil
	}
	var err error
	for _, name := range templates {
		err = errors.Join(err, sbx("create", "warm", "--template", name), sbx("rm", "--force", "warm"))
	}
	return errors.Join(err, sbx("daemon", "stop"))
}

// Source gives a path in the repository.
func Source(parts ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..", filepath.Join(parts...))
}

// program prefers the version that scripts/test installs.
func program(name string) string {
	if path, err := exec.LookPath(Source("bin", "cluster", "bin", name)); err == nil {
		return path
	}
	return name
}
