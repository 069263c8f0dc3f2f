package clusterrig

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	bucket                   = "sbx"
	storeKey, storeKeySecret = "test-key", "test-secret"
)

// A site is what all the clusters of one run share.
type site struct {
	dir     string
	network *network
	// tests is their own place on the network.
	tests   *port
	api, s3 *pod
	kubernetes
	releases int
}

var theSite = sync.OnceValues(func() (*site, error) {
	s := &site{dir: os.Getenv(dirVariable)}
	var err error
	if s.network, s.tests, err = newNetwork(); err != nil {
		return nil, err
	}
	if err := errors.Join(s.prepareStore(), s.prepareKubernetes()); err != nil {
		return nil, err
	}
	return s, start(s.api, s.s3)
})

func (s *site) prepareStore() (err error) {
	if s.s3, err = s.newPod(s.dir, "s3"); err != nil {
		return err
	}
	p := s.s3
	p.command = func() (*exec.Cmd, error) {
		// Its parts talk over sockets in /tmp, so it has its own. With the record of its last election, it would wait for peers.
		env := []string{mountVariable + "=/tmp=" + p.dir, "HOME=/tmp", "WEED_MASTER_VOLUME_GROWTH_COPY_1=1", "AWS_ACCESS_KEY_ID=" + storeKey, "AWS_SECRET_ACCESS_KEY=" + storeKeySecret}
		return contained(env, program("weed"), "-logtostderr", "server", "-dir=/tmp", "-ip="+p.Address, "-master.telemetry=false", "-master.peers=none",
			"-master.volumeSizeLimitMB=2048", "-volume.max=100", "-volume.minFreeSpace=64MiB", "-filer.maxMB=8", "-s3", "-s3.port.iceberg=0"), os.RemoveAll(filepath.Join(p.dir, "m9333"))
	}
	p.ready = func() bool {
		// To the filer a bucket is a directory. A file in it shows that data can be stored.
		return answers("PUT", "http://"+p.Address+":8888/buckets/"+bucket+"/ready", strings.Repeat("x", 4096)) &&
			answers("GET", s.endpoint()+"/healthz", "")
	}
	return nil
}

func (s *site) endpoint() string { return "http://" + s.s3.Address + ":8333" }

func answers(method, url, body string) bool {
	_, err := request(&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}, method, url, "", body)
	return err == nil
}

func request(c *http.Client, method, url, token, body string) ([]byte, error) {
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if token != "" {
		req.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	}
	res, err := c.Do(req)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	if res.StatusCode >= 300 {
		err = cmp.Or(err, fmt.Errorf("%s %s: %s: %s", method, url, res.Status, text))
	}
	return text, err
}
