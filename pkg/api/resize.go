package api

// A Size is what a workspace's machine has. In a request, 0 leaves a figure as it is.
type Size struct {
	CPUs        int   `json:"cpus,omitempty"`
	MemoryBytes int64 `json:"memory_bytes,omitempty"`
	DiskBytes   int64 `json:"disk_bytes,omitempty"`
}
