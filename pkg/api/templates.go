package api

import "time"

// A Template is a root file system that a workspace can start from.
type Template struct {
	Name string `json:"name"`
	// Kind is "built-in", "built" for one from a Dockerfile, or "image" for an OCI image in the cache.
	Kind        string `json:"kind"`
	Description string `json:"description"`
	// ID changes whenever the contents do. A built-in template has no ID, size or time until its first use.
	ID        string     `json:"id"`
	SizeBytes int64      `json:"size_bytes"`
	CreatedAt *time.Time `json:"created_at"`
	// Start is nil for a template that starts nothing.
	Start *TemplateStart `json:"start,omitempty"`
}

// A TemplateStart is what runs in a template's workspaces from their first moment, as in a [BuildRequest].
type TemplateStart struct {
	Command string `json:"command,omitempty"`
	Ready   string `json:"ready,omitempty"`
	Ports   []int  `json:"ports,omitempty"`
}

// BuildRequest describes a template to build from a Dockerfile.
type BuildRequest struct {
	Name string `json:"name"`
	// Context is the absolute path of the directory on the daemon's host that COPY reads. Empty means none.
	Context string `json:"context,omitempty"`
	// Dockerfile is the text, and DockerfileName what errors call it.
	Dockerfile     string `json:"dockerfile"`
	DockerfileName string `json:"dockerfile_name,omitempty"`
	// Ignore replaces the text of the context's .dockerignore.
	Ignore  *string           `json:"ignore,omitempty"`
	Target  string            `json:"target,omitempty"`
	Args    map[string]string `json:"args,omitempty"`
	NoCache bool              `json:"no_cache,omitempty"`
	// Untrusted refuses a registry at one of the host's own, link-local or metadata addresses.
	Untrusted bool `json:"untrusted,omitempty"`

	// Start is a shell command that runs as the template's user. The template is captured once something listens on
	// each of Ports and the shell command Ready succeeds, and workspaces are restored from that capture. They take the
	// place of the labels sbx.start, sbx.ready and sbx.ports, and a Start takes that of all three.
	Start string `json:"start,omitempty"`
	Ready string `json:"ready,omitempty"`
	Ports []int  `json:"ports,omitempty"`

	// These describe the workspace that runs the steps, as in a [CreateRequest].
	Driver      string `json:"driver,omitempty"`
	Isolation   string `json:"isolation,omitempty"`
	CPUs        int    `json:"cpus,omitempty"`
	MemoryBytes int64  `json:"memory_bytes,omitempty"`
	DiskBytes   int64  `json:"disk_bytes,omitempty"`
}
