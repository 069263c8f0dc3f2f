package clusterrig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Options say what cluster a test wants.
type Options struct {
	// Nodes and Routers may be 0.
	Nodes, Routers int
	// Set has more values for the chart, as Helm's --set takes them.
	Set []string
	// Image is an archive of the container image, which runc is to run in place of the sbx under test. That takes root.
	Image string
}

// A release is one installation of the chart, with its pods.
type release struct {
	*site
	// Namespace has the pods, and Objects the workspaces, tenants and leases.
	Namespace, Objects string
	// Address is the IP address of the Service, which has the ports of the routers' containers.
	Address string
	// Token is the operator's first, and CA the file of the routers' certificate.
	Token, CA string
	// Store is the nodes' s3:// address, and StoreEnv has the variables that reach it.
	Store    string
	StoreEnv []string

	values         []string
	router, node   *workload
	routers, nodes []*pod
	image          *image
	service        *service
	cuts           map[[2]*port]int
	// uninstalled says that its pods have been without their rights.
	uninstalled bool
}

// Domain is that of previews and sandboxes. No resolver knows it.
const Domain = "sbx.test"

func (s *site) install(o Options) (*release, error) {
	s.releases++
	name := fmt.Sprint("sbx", s.releases)
	r := &release{
		site: s, Namespace: name, Objects: name + "-workspaces", Store: "s3://" + bucket + "/" + name, CA: filepath.Join(s.dir, name, "tls.crt"), cuts: map[[2]*port]int{},
		StoreEnv: []string{"AWS_ENDPOINT_URL=" + s.endpoint(), "AWS_REGION=us-east-1", "AWS_ACCESS_KEY_ID=" + storeKey, "AWS_SECRET_ACCESS_KEY=" + storeKeySecret, "AWS_EC2_METADATA_DISABLED=true"},
	}
	address, err := s.network.alias()
	if err != nil {
		return nil, err
	}
	r.Address = address.String()
	hosts := []string{r.Address}
	for i := range o.Routers + o.Nodes {
		list, kind := &r.nodes, "node"
		if i < o.Routers {
			list, kind = &r.routers, "router"
		}
		p, err := s.newPod(filepath.Join(s.dir, name), fmt.Sprint(kind, "-", len(*list)+1))
		if err != nil {
			return nil, err
		}
		if *list = append(*list, p); i < o.Routers {
			hosts = append(hosts, p.Address)
		}
	}
	r.values = append([]string{
		"image.repository=sbx", fmt.Sprint("crds.install=", s.releases == 1), "tls.hosts={" + strings.Join(hosts, ",") + "}", "node.lease=6s", "node.settings.pool=0", "domain=" + Domain,
		"store.url=" + r.Store, "store.endpoint=" + s.endpoint(), "store.region=us-east-1", "store.existingSecret=store",
	}, o.Set...)
	keys := map[string]string{"AWS_ACCESS_KEY_ID": storeKey, "AWS_SECRET_ACCESS_KEY": storeKeySecret}
	if err := errors.Join(
		s.call("POST", "/api/v1/namespaces", map[string]any{"metadata": map[string]string{"name": name}}, nil),
		s.call("POST", "/api/v1/namespaces/"+name+"/secrets", map[string]any{"metadata": map[string]string{"name": "store"}, "stringData": keys}, nil),
	); err != nil {
		return nil, err
	}
	if err := r.apply("install"); err != nil {
		return nil, err
	}
	run := r.onHost
	if o.Image != "" {
		if r.image, err = unpack(o.Image, filepath.Join(s.dir, name, "image")); err != nil {
			return nil, err
		}
		run = r.underRunc
	}
	for _, p := range r.nodes {
		p.Home = filepath.Join(p.dir, "state", "state")
		p.command = func() (*exec.Cmd, error) { return run(r.node, p) }
		p.ready = func() bool { return r.probe(r.node, p) && r.renewed(p) }
	}
	for _, p := range r.routers {
		p.command = func() (*exec.Cmd, error) { return run(r.router, p) }
		p.ready = func() bool { return r.probe(r.router, p) }
	}
	if r.service, err = serve(r.Address, r.router.Containers[0], r.routers); err != nil {
		return nil, err
	}
	return r, r.mend()
}

// apply runs Helm, and reads what the pods are to be when they next start.
func (r *release) apply(verb string, set ...string) (err error) {
	args := []string{verb, "sbx", Source("packaging", "helm", "sbx"), "--namespace", r.Namespace}
	for _, value := range slices.Concat(r.values, set) {
		args = append(args, "--set", value)
	}
	if _, err := output(r.tool("helm", args...)); err != nil {
		return err
	}
	if r.router, err = r.fetch("/deployments/sbx-router"); err != nil {
		return err
	}
	if r.node, err = r.fetch("/daemonsets/sbx-node"); err != nil {
		return err
	}
	r.Token = string(r.router.files["token"]["token"])
	return errors.Join(os.MkdirAll(filepath.Dir(r.CA), 0o755), os.WriteFile(r.CA, r.router.files["tls"]["tls.crt"], 0o644))
}

func (r *release) probe(w *workload, p *pod) bool {
	c := w.Containers[0]
	return answers("GET", fmt.Sprintf("http://%s:%d%s", p.Address, c.port(c.ReadinessProbe.HTTPGet.Port), c.ReadinessProbe.HTTPGet.Path), "")
}

func (r *release) renewed(p *pod) bool {
	var lease struct{ Spec struct{ RenewTime time.Time } }
	return r.call("GET", "/apis/coordination.k8s.io/v1/namespaces/"+r.Objects+"/leases/"+p.Name, nil, &lease) == nil && lease.Spec.RenewTime.After(p.started)
}

// mend undoes every fault. Routers come last, so that they know of every node once they are ready.
func (r *release) mend() error {
	var err error
	for pair := range r.cuts {
		err = errors.Join(err, pair[0].drop(pair[1], false))
	}
	clear(r.cuts)
	for _, pods := range [][]*pod{{r.api, r.s3}, r.nodes, r.routers} {
		if err == nil {
			err = start(pods...)
		}
	}
	return err
}

func (r *release) close() {
	r.service.close()
	for _, p := range slices.Concat(r.routers, r.nodes) {
		if p.Kill(); r.image != nil {
			_ = r.deleteContainer(p) // only empty cgroups would be left
		}
	}
	_ = os.RemoveAll(filepath.Dir(r.CA)) // the end of the run deletes what is left
}
