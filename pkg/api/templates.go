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

	// These describe the workspace that runs the steps, as in a [CreateRequest].
	Driver      string `json:"driver,omitempty"`
	Isolation   string `json:"isolation,omitempty"`
	CPUs        int    `json:"cpus,omitempty"`
	MemoryBytes int64  `json:"memory_bytes,omitempty"`
	DiskBytes   int64  `json:"disk_bytes,omitempty"`
}
