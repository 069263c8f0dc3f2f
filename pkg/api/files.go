package api

import "time"

// A File is an entry of a directory in a workspace, as its guest describes it.
type File struct {
	// Name has U+FFFD in place of bytes that are not UTF-8.
	Name string `json:"name"`
	// Type is file, directory, link or other.
	Type      string `json:"type"`
	SizeBytes int64  `json:"size_bytes"`
	// Mode is the permissions in octal, as "0644".
	Mode       string    `json:"mode"`
	ModifiedAt time.Time `json:"modified_at"`
}
