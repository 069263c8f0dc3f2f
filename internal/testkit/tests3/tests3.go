// Package tests3 runs a real S3 server, SeaweedFS, for tests.
package tests3

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"sbx/internal/base/timeouts"
)

// The keys that the server takes, and the bucket that it starts with.
const (
	AccessKey = "test-access-key"
	SecretKey = "test-secret-key"
	Bucket    = "sbx-test"
)

// ErrNotInstalled means that there is no weed to run.
var ErrNotInstalled = errors.New("SeaweedFS is not in bin/cluster/bin or on the PATH")

// A Server keeps its objects from a Stop to the next Start.
type Server struct {
	// URL is the endpoint.
	URL string

	program, dir, host, port string
	// own are the loopback ports on which its parts talk to each other.
	own     []string
	process *exec.Cmd
	exited  chan struct{}
}

// New starts a server on loopback for the length of a test.
func New(t testing.TB) *Server {
	t.Helper()
	s, err := Listen(t.TempDir(), "127.0.0.1:0")
	if errors.Is(err, ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skipf("NOT TESTED: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Stop)
	return s
}

// Listen starts a server that keeps its data in dir and serves S3 at HOST:PORT, where port 0 is any. The caller stops it.
func Listen(dir, address string) (*Server, error) {
	program, err := findProgram()
	if err != nil {
		return nil, err
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(8)
	if err != nil {
		return nil, err
	}
	if port == "0" {
		port = ports[7]
	}
	s := &Server{URL: "http://" + net.JoinHostPort(host, port), program: program, dir: dir, host: host, port: port, own: ports}
	keys := fmt.Sprintf(`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin","Read","Write","List"]}]}`, AccessKey, SecretKey)
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "keys.json"), []byte(keys), 0o600)); err != nil {
		return nil, err
	}
	return s, s.Start()
}

func findProgram() (string, error) {
	_, source, _, _ := runtime.Caller(0)
	for _, name := range []string{filepath.Join(filepath.Dir(source), "../../../bin/cluster/bin/weed"), "weed"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", ErrNotInstalled
}

// freePorts stays below the kernel's range for outgoing connections, which could take one while the server is stopped.
func freePorts(n int) (ports []string, _ error) {
	for port := 20000 + int(time.Now().UnixMicro()%12000); len(ports) < n && port < 32768; port++ {
		if l, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			l.Close()
			ports = append(ports, strconv.Itoa(port))
		}
	}
	if len(ports) < n {
		return nil, errors.New("there are no free ports for SeaweedFS")
	}
	return ports, nil
}

// Env has the variables that lead an S3 client to the server, and nowhere else.
func (s *Server) Env() []string { return EnvFor(s.URL) }

// EnvFor is Env for another way to a server, such as a proxy.
func EnvFor(url string) []string {
	return []string{
		"AWS_ENDPOINT_URL=" + url, "AWS_ENDPOINT_URL_S3=" + url, "AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey,
		"AWS_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true",
	}
}

// Start returns once the server takes writes. It may still hold one up until it is 15 s old, while its master warms up.
func (s *Server) Start() error {
	// With the state of its last election, the master would wait ten seconds for peers that it does not have.
	if err := os.RemoveAll(filepath.Join(s.dir, "m"+s.own[0])); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(s.dir, "weed.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.program, "-logtostderr", "server", "-dir="+s.dir, "-ip=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.port="+s.own[0], "-master.port.grpc="+s.own[1], "-master.volumeSizeLimitMB=2048",
		"-volume.port="+s.own[2], "-volume.port.grpc="+s.own[3], "-volume.max=100", "-volume.minFreeSpace=100MiB",
		"-filer", "-filer.port="+s.own[4], "-filer.port.grpc="+s.own[5], "-filer.maxMB=8", "-filer.localSocket=filer.sock",
		"-s3", "-s3.ip.bind="+s.host, "-s3.port="+s.port, "-s3.port.grpc="+s.own[6], "-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-s3.config=keys.json")
	env := []string{"HOME=" + s.dir, "TMPDIR=" + s.dir}
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.dir, env, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		runtime.LockOSThread() // The signal comes with the death of the thread that forked.
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	s.process, s.exited = cmd, exited
	for deadline := time.Now().Add(timeouts.Scale(time.Minute)); ; {
		if err = cmp.Or(s.makeBucket(), s.Put("ready", []byte("ready")), s.Delete("ready")); err == nil {
			return nil
		}
		select {
		case <-exited:
		case <-time.After(50 * time.Millisecond):
			if time.Now().Before(deadline) {
				continue
			}
		}
		s.Stop()
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("SeaweedFS did not start: %w\n%s", err, text[max(len(text)-3000, 0):])
	}
}

// Stop kills the server. It can be repeated.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		<-s.exited
		s.process = nil
	}
}
