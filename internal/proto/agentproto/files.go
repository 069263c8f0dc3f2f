package agentproto

import (
	"encoding/json"
	"strings"

	"sbx/internal/base/problem"
)

// ProgramFiles, as the first argument of a Command, works on files inside the agent, which saves starting a process.
// The second is a [FileCall], and the rest are its paths. It reports a failure as ProgramCopy does.
const ProgramFiles = "files@sbx"

// The operations, with what each prints.
const (
	FileStat          = "stat"   // an api.FileInfo
	FileTree          = "tree"   // an array of them
	FileMakeDirectory = "mkdir"  // the new directory's
	FileMove          = "move"   // that of the second path
	FileRemove        = "remove" // null
	FileStore         = "store"  // the file's, once it has the input, which is in HTTP's chunks
	FileRead          = "read"   // its contents

	WatchStream = "watch"       // a frame of the kind FrameChange for each api.FileEvent
	WatchStart  = "watch-start" // an api.Watch
	WatchPoll   = "watch-poll"  // an array of api.FileEvent
	WatchStop   = "watch-stop"  // null
)

// FrameChange is the kind of WatchStream's frames.
const FrameChange = 'c'

// MaxFileAnswer bounds what is read of the JSON that ProgramFiles prints.
const MaxFileAnswer = 64 << 20

// A FileCall is a request to [ProgramFiles].
type FileCall struct {
	Op string `json:"op"`
	// Privileged acts with root's rights, and gives what is made to the Command's user.
	Privileged bool              `json:"privileged,omitempty"`
	Recursive  bool              `json:"recursive,omitempty"`
	Describe   bool              `json:"describe,omitempty"`
	Depth      int               `json:"depth,omitempty"`
	Offset     int64             `json:"offset,omitempty"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	Watch      string            `json:"watch,omitempty"`
}

// Argv gives the arguments that make the call.
func (c FileCall) Argv(paths ...string) []string {
	text, _ := json.Marshal(c) // it has only plain fields
	return append([]string{ProgramFiles, string(text)}, paths...)
}

// MetadataPrefix turns a key of a file's metadata into the name of its extended attribute.
// Programs that were written for E2B's sandboxes look for them there.
const MetadataPrefix = "user.e2b."

const (
	maxAttributeName = 255
	// maxMetadata is a block of ext4, which has to hold them all.
	maxMetadata = 4096
)

// CheckMetadata refuses what some guests could not keep, or a header could not carry.
func CheckMetadata(metadata map[string]string) error {
	size := 0
	for key, value := range metadata {
		if key == "" || len(MetadataPrefix+key) > maxAttributeName {
			return problem.New(problem.Invalid, "the metadata key %.40q is empty or too long", key).Next("use 1 to %d bytes", maxAttributeName-len(MetadataPrefix))
		}
		if strings.ContainsFunc(key+value, func(r rune) bool { return r < ' ' || r > '~' }) {
			return problem.New(problem.Invalid, "the metadata %.40q is not printable ASCII", key).Next("encode it, as with base64")
		}
		size += len(MetadataPrefix) + len(key) + len(value)
	}
	if size > maxMetadata {
		return problem.New(problem.Invalid, "the metadata takes %d bytes, and a file has room for %d", size, maxMetadata).Next("keep it in a file of its own")
	}
	return nil
}
