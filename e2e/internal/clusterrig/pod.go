package clusterrig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"sbx/e2e/internal/rig"
	"sbx/internal/base/timeouts"
	"sbx/pkg/client"
)

// A Pod is a router, a node, the API server or the store, as one test sees it.
type Pod struct {
	*pod
	t testing.TB
}

type pod struct {
	Name string
	// Address is its IP address, which it keeps when it starts again.
	Address string
	// Home is a node's state directory.
	Home string

	*port
	dir string
	// command prepares the pod's files, and gives what its first process is to run.
	command func() (*exec.Cmd, error)
	ready   func() bool

	first   *exec.Cmd
	started time.Time
	ended   chan struct{}
}

func (s *site) newPod(dir, name string) (*pod, error) {
	port, err := s.network.attach()
	if err != nil {
		return nil, err
	}
	p := &pod{Name: name, Address: port.ip.String(), port: port, dir: filepath.Join(dir, name)}
	return p, os.MkdirAll(filepath.Join(p.dir, "faults"), 0o755)
}

// contained runs a program in PID and mount namespaces of its own.
func contained(env []string, args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", append([]string{initRole}, args...)...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "AWS_EC2_METADATA_DISABLED=true"}, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS}
	return cmd
}

func (p *pod) launch() error {
	cmd, err := p.command()
	if err != nil {
		return fmt.Errorf("%s: %w", p.Name, err)
	}
	log, err := os.OpenFile(p.dir+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr, p.started = p.dir, log, log, time.Now()
	if err := p.enter(cmd.Start); err != nil {
		return err
	}
	ended := make(chan struct{})
	p.first, p.ended = cmd, ended
	go func() {
		_ = cmd.Wait() // whoever stops it looks at the code
		close(ended)
	}()
	return nil
}

func (p *pod) awaitReady() error {
	for deadline := time.Now().Add(timeouts.Scale(2 * time.Minute)); !p.ready(); time.Sleep(50 * time.Millisecond) {
		if !p.Running() || time.Now().After(deadline) {
			return fmt.Errorf("%s did not become ready:\n%s", p.Name, tail(p.Log()))
		}
	}
	return nil
}

func start(pods ...*pod) error {
	for _, p := range pods {
		if p.Running() {
			continue
		}
		if err := p.launch(); err != nil {
			return err
		}
	}
	var err error
	for _, p := range pods {
		err = errors.Join(err, p.awaitReady())
	}
	return err
}

// Running says whether its first process lives.
func (p *pod) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return p.ended != nil
	}
}

// Kill ends all its processes at once, guests included. Its disk stays.
func (p *pod) Kill() {
	if p.Running() {
		_ = p.first.Process.Kill()
		<-p.ended
	}
}

// Log is all that it has printed.
func (p *pod) Log() string {
	text, _ := os.ReadFile(p.dir + ".log")
	return string(text)
}

func tail(text string) string { return text[max(len(text)-5000, 0):] }

// Start returns once it is ready. A node that was lost comes back empty.
func (p *Pod) Start() {
	p.t.Helper()
	rig.Must(p.t, start(p.pod))
}

// Launch is Start without the wait, for a pod that cannot become ready yet.
func (p *Pod) Launch() {
	p.t.Helper()
	if !p.Running() {
		rig.Must(p.t, p.launch())
	}
}

// Stop sends SIGTERM, as the deletion of a pod does, and expects it to end with success.
func (p *Pod) Stop() {
	p.t.Helper()
	rig.Must(p.t, p.first.Process.Signal(unix.SIGTERM))
	select {
	case <-p.ended:
	case <-time.After(rig.SlowLimit()):
		p.t.Fatalf("%s did not end at SIGTERM", p.Name)
	}
	rig.Equal(p.t, "the exit code of "+p.Name, p.first.ProcessState.ExitCode(), 0)
}

// Lose kills it and deletes its disk.
func (p *Pod) Lose() {
	p.t.Helper()
	p.Kill()
	rig.Must(p.t, errors.Join(os.RemoveAll(p.dir), os.MkdirAll(filepath.Join(p.dir, "faults"), 0o755)))
}

// Local gives the CLI on a node's own socket, which no partition affects. Its Arm aims faults at this pod, router or node.
func (p *Pod) Local() *rig.Host {
	h := rig.New(p.t)
	local := *h // whose clean-up is not to touch the node
	local.Dir, local.Home = p.dir, p.Home
	// The CLI would start a daemon outside the pod if the node had none.
	if !p.Running() {
		p.t.Fatalf("%s is not running", p.Name)
	}
	return local.With("SBX_HOME="+p.Home, "SBX_CACHE="+filepath.Join(filepath.Dir(p.Home), "cache"))
}

// Client is the Go client on a node's own socket. It starts no daemon.
func (p *Pod) Client() *client.Client {
	p.t.Helper()
	c, err := client.New(client.Options{Home: p.Home, Program: "false"})
	rig.Must(p.t, err)
	return c
}
