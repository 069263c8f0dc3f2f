// Package cluster is what routers and nodes keep in Kubernetes: which nodes live, the
// tenants, which node has each lasting workspace, and the files that all nodes share.
//
// Reads come from watched copies, so they go on while the API server is away.
// Every write names the version that it saw, and that is the only lock.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/klog/v2"

	"sbx/internal/base/problem"
	"sbx/internal/base/version"
)

// Group is that of the custom resources, and the prefix of sbx's labels and annotations.
const Group = "sbx.internal"

// A Cluster is the objects of one namespace.
type Cluster struct {
	Workspaces *Collection[Workspace, *Workspace]
	Tenants    *Collection[Tenant, *Tenant]
	Leases     *Collection[Lease, *Lease]
	Secrets    *Collection[Secret, *Secret]

	hearing hearing
	// dialer is nil unless Connect made the client.
	dialer *connrotation.Dialer
}

// Connect finds the API server and the namespace as kubectl does: by $KUBECONFIG, or from within a pod. It sends nothing.
func Connect(log *slog.Logger) (*Cluster, error) {
	klog.SetLoggerWithOptions(logr.FromSlogHandler(log.Handler()), klog.ContextualLogger(true))
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), new(clientcmd.ConfigOverrides))
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, problem.New(problem.Unavailable, "there is no Kubernetes cluster to join: %w", err).Next("run this in a pod of the chart, or set KUBECONFIG")
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, err
	}
	// The API server's own fairness limits the rate. The library's would hold creates to five a second.
	config.QPS, config.UserAgent = -1, "sbx/"+version.String()
	dialer := connrotation.NewDialer((&net.Dialer{Timeout: requestLimit, KeepAlive: 30 * time.Second}).DialContext)
	config.Dial = dialer.DialContext
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("connect to Kubernetes: %w", err)
	}
	c := New(client, cmp.Or(os.Getenv("POD_NAMESPACE"), namespace))
	c.dialer = dialer
	return c, nil
}

// Reconnect drops the connections to the API server. All requests and watches share one, which can take most of a minute to be found dead.
func (c *Cluster) Reconnect() {
	if c.dialer != nil {
		c.dialer.CloseAll()
	}
}

// New is Connect with a client that has been made already.
func New(client dynamic.Interface, namespace string) *Cluster {
	in := func(group, resource string) dynamic.ResourceInterface {
		return client.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}).Namespace(namespace)
	}
	c := &Cluster{
		Workspaces: newCollection[Workspace](in(Group, "workspaces"), Group+"/v1", "Workspace", ""),
		Tenants:    newCollection[Tenant](in(Group, "tenants"), Group+"/v1", "Tenant", ""),
		Leases:     newCollection[Lease](in("coordination.k8s.io", "leases"), "coordination.k8s.io/v1", "Lease", NodeLabel),
		Secrets:    newCollection[Secret](in("", "secrets"), "v1", "Secret", sharedLabel),
	}
	c.Leases.OnChange(c.hearing.hear)
	return c
}

// Watch keeps the copies up to date until ctx ends. It returns at once.
func (c *Cluster) Watch(ctx context.Context) {
	go c.Workspaces.Watch(ctx)
	go c.Tenants.Watch(ctx)
	go c.Leases.Watch(ctx)
	go c.Secrets.Watch(ctx)
}

// AwaitSync returns when each copy has been filled once.
func (c *Cluster) AwaitSync(ctx context.Context) error {
	for _, synced := range []<-chan struct{}{c.Workspaces.Synced(), c.Tenants.Synced(), c.Leases.Synced(), c.Secrets.Synced()} {
		select {
		case <-synced:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
