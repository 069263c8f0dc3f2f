package clusterrig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const apiPort = "6443"

// kubernetes is the administrator's way to the API server.
type kubernetes struct {
	url, token, kubeconfig string
	certificate            []byte
	http                   *http.Client
}

func (s *site) prepareKubernetes() (err error) {
	if s.api, err = s.newPod(s.dir, "api"); err != nil {
		return err
	}
	in := func(name string) string { return filepath.Join(s.api.dir, name) }
	s.url, s.token, s.kubeconfig = "https://"+net.JoinHostPort(s.api.Address, apiPort), rand.Text(), in("kubeconfig")
	var key []byte
	if s.certificate, key, err = selfSigned(s.api.ip); err != nil {
		return err
	}
	s.http = &http.Client{Transport: &http.Transport{TLSClientConfig: trusting(s.certificate), DisableKeepAlives: true}, Timeout: 20 * time.Second}
	config := fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: rig, contexts: [{name: rig, context: {cluster: rig, user: admin}}],
  clusters: [{name: rig, cluster: {server: %q, certificate-authority: %q}}], users: [{name: admin, user: {token: %q}}]}`, s.url, in("tls.crt"), s.token)
	if err := writeFiles(s.api.dir, map[string][]byte{
		"tls.crt": s.certificate, "tls.key": key, "kubeconfig": []byte("---\n" + config), "tokens.csv": []byte(s.token + ",admin,admin,system:masters\n"),
	}); err != nil {
		return err
	}

	// It shares the API server's namespace, and listens on its loopback. No power is cut, so it need not flush.
	etcd := &pod{Name: "etcd", port: s.api.port, dir: filepath.Join(s.dir, "etcd")}
	etcd.command = func() (*exec.Cmd, error) {
		return contained(nil, program("etcd"), "--data-dir=data", "--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=100"), os.Mkdir(etcd.dir, 0o700)
	}
	s.api.command = func() (*exec.Cmd, error) {
		return contained([]string{"GOGC=400"}, program("kube-apiserver"), "--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+s.api.Address, "--secure-port="+apiPort,
			"--tls-cert-file="+in("tls.crt"), "--tls-private-key-file="+in("tls.key"), "--token-auth-file="+in("tokens.csv"), "--authorization-mode=RBAC",
			"--service-account-issuer="+s.url, "--service-account-key-file="+in("tls.key"), "--service-account-signing-key-file="+in("tls.key"),
			"--service-cluster-ip-range=198.19.0.0/24", "--allow-privileged", "--endpoint-reconciler-type=none"), nil
	}
	s.api.ready = func() bool {
		_, err := request(s.http, "GET", s.url+"/readyz", s.token, "")
		return err == nil
	}
	return etcd.launch()
}

func (k *kubernetes) call(method, path string, body, reply any) error {
	text, err := json.Marshal(body)
	if body == nil {
		text = nil
	}
	if err == nil {
		text, err = request(k.http, method, k.url+path, k.token, string(text))
	}
	if err != nil || reply == nil {
		return err
	}
	return json.Unmarshal(text, reply)
}

func (s *site) tool(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(program(name), args...)
	cmd.Env = []string{"KUBECONFIG=" + s.kubeconfig, "HOME=" + s.api.dir, "GOGC=400"}
	return cmd
}

func output(cmd *exec.Cmd) (string, error) {
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%q: %w\n%s%s", cmd.Args, err, out, &complaints)
	}
	return strings.TrimSuffix(string(out), "\n"), err
}

func selfSigned(ip net.IP) (certificate, key []byte, _ error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().AddDate(0, 0, 7), IPAddresses: []net.IP{ip, net.IPv6loopback}, DNSNames: []string{"localhost"}}
	certificate, unsigned := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	key, err = x509.MarshalECPrivateKey(private)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key}), errors.Join(unsigned, err)
}

func trusting(certificate []byte) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	return &tls.Config{RootCAs: roots}
}

func writeFiles(dir string, files map[string][]byte) error {
	err := os.MkdirAll(dir, 0o755)
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return err
}
