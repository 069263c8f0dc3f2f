image:
  # Where you pushed the release's image. Required.
  repository: ""
  # Empty means the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# The namespace of the Workspace and Tenant objects, which the chart makes and never deletes.
# Empty means the release's namespace with -workspaces added.
workspaceNamespace: ""

crds:
  # A second release in one Kubernetes cluster turns this off.
  install: true

# Where backups go. Without a store, workspaces cannot move, and are lost with their node.
store:
  # s3://BUCKET/PREFIX
  url: ""
  # For a store other than Amazon's.
  endpoint: ""
  region: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it out if the nodes have a role.
  existingSecret: ""

# A DNS name whose subdomains lead to the routers. Each preview and E2B port then has a host name of its own.
domain: ""

tls:
  # The names and addresses by which clients reach the routers, beyond the Service's own and localhost.
  hosts: []
  # A Secret with tls.crt and tls.key, in place of a self-signed certificate.
  existingSecret: ""

token:
  # A Secret whose key `token` is the operator's first token, in place of a random one.
  existingSecret: ""

router:
  replicas: 2
  # A Secret with tls.crt, tls.key and ca.crt, with which routers dial nodes, in place of a generated one.
  existingPeerSecret: ""
  # Serve SSH on TCP.
  ssh: true
  service:
    type: ClusterIP
    port: 443
    sshPort: 22
    annotations: {}
  env: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []

node:
  # The directory of each host that holds its workspaces. It needs hard links, and must allow programs to run.
  hostPath: /var/lib/sbx
  # Run microVMs on the host's KVM. That takes a privileged container.
  kvm: false
  # How long a node may go unheard before its workspaces come back elsewhere.
  lease: 30s
  # How often a running workspace is backed up.
  backupEvery: 5m
  # How long a node has to pause its workspaces and back them up before it is killed.
  terminationGracePeriodSeconds: 900
  # A Secret with tls.crt, tls.key and ca.crt, with which nodes listen, in place of a generated one.
  existingPeerSecret: ""
  # sbx's own settings, as in {pool: 4}.
  settings: {}
  env: []
  serviceAccountAnnotations: {}
  # Guests run in this container. A memory limit would kill them all at once, so request what they are to have.
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []

metrics:
  # Make a PodMonitor for the Prometheus operator, with these labels.
  podMonitor: false
  labels: {}

networkPolicy:
  enabled: true
  # Peers, as in a NetworkPolicy's `from`, that may reach the routers. Empty means all.
  clients: []
  # Peers that may read the metrics. Empty means the pods of the release's namespace.
  scrapers: []
