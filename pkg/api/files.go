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

// FileInfo is all that a guest says of one path. Type, SizeBytes and Mode are a link's own.
type FileInfo struct {
	File
	// Path is absolute.
	Path string `json:"path"`
	// Owner and Group are names, or numbers where the guest has no name.
	Owner string `json:"owner"`
	Group string `json:"group"`
	// Target is the absolute path that a link leads to in the end, or the link's own text if it leads nowhere.
	Target string `json:"target,omitempty"`
	// TargetType and TargetMode are empty if it leads nowhere.
	TargetType string `json:"target_type,omitempty"`
	TargetMode string `json:"target_mode,omitempty"`
	// Metadata is kept in the file's extended attributes, as user.e2b.KEY.
	Metadata map[string]string `json:"metadata,omitempty"`
}

// WatchRequest says which changes under a directory to report.
type WatchRequest struct {
	// Recursive takes in the directories below it, also those that are made later.
	Recursive bool `json:"recursive,omitempty"`
	// Describe adds Info to each event whose file is still there.
	Describe bool `json:"describe,omitempty"`
}

// A Watch keeps a directory's changes until they are asked for. It lives in the guest, as a background command does.
type Watch struct {
	ID string `json:"id"`
}

// The types of a FileEvent. A move is FileRenamed for the old name, and then FileCreated for the new one.
const (
	FileWatching = "watching" // first in a stream: no change is missed from here on
	FileCreated  = "created"
	FileWritten  = "written"
	FileRemoved  = "removed"
	FileRenamed  = "renamed"
	FileChanged  = "changed" // its mode, owner, times or attributes
)

// A FileEvent is one change under a directory.
type FileEvent struct {
	Type string `json:"type,omitempty"`
	// Name is relative to the directory, and "." for the directory itself.
	Name string    `json:"name,omitempty"`
	Info *FileInfo `json:"info,omitempty"`
	// Error is alone in the last line of a stream that has failed.
	Error *Error `json:"error,omitempty"`
}
