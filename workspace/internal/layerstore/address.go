package layerstore

import (
	"crypto/rand"
	"path"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// All that sbx writes to a store is below ownDir, so a bucket may hold other things.
const (
	scheme = "s3://"
	ownDir = ".sbx"

	layersDir    = "layers/"
	snapshotsDir = "snapshots/"
	copiesDir    = "workspaces/"
	workDir      = "work/"

	// maxAddress leaves room in a key's 1,024 bytes.
	maxAddress = 700
)

// A Place is where a store is.
type Place struct{ Bucket, Prefix string }

func (p Place) String() string { return scheme + path.Join(p.Bucket, p.Prefix) }

func (p Place) key(below string) string {
	return strings.TrimPrefix(p.Prefix+"/", "/") + ownDir + "/" + below
}

// An Address names a snapshot or a copy of a workspace.
type Address struct {
	Place
	// below is the manifest's key within ownDir.
	below string
}

// IsAddress tells an address from a name or a path.
func IsAddress(text string) bool { return strings.HasPrefix(text, scheme) }

func badAddress(text, why string) error {
	return problem.New(problem.Invalid, "%.200q is not an address in S3: %s", text, why).Next("write it like s3://BUCKET/PREFIX")
}

// split refuses what a server or a proxy could take for another path.
func split(text string) ([]string, error) {
	if !IsAddress(text) || len(text) > maxAddress {
		return nil, badAddress(text, "it must start with s3://, and have at most 700 bytes")
	}
	parts := strings.Split(strings.TrimSuffix(text[len(scheme):], "/"), "/")
	if names.CheckSnapshot(parts[0]) != nil {
		return nil, badAddress(text, "it names no bucket")
	}
	for _, part := range parts[1:] {
		if part == "" || part == "." || part == ".." || strings.ContainsFunc(part, func(r rune) bool { return r < ' ' || r == '\\' || r == 0x7f || r == 0xfffd }) {
			return nil, badAddress(text, "a part of its path is empty, is . or .., or has a control character or a backslash")
		}
	}
	return parts, nil
}

func placeOf(parts []string) Place { return Place{parts[0], strings.Join(parts[1:], "/")} }

// ParsePlace reads s3://BUCKET/PREFIX.
func ParsePlace(text string) (Place, error) {
	parts, err := split(text)
	if err != nil {
		return Place{}, err
	}
	if slices.Contains(parts, ownDir) {
		return Place{}, badAddress(text, "the name "+ownDir+" is sbx's own")
	}
	return placeOf(parts), nil
}

// NamesPlace reports whether text can only be a store, and nothing in one.
func NamesPlace(text string) bool {
	return strings.HasSuffix(text, "/") || strings.Count(text, "/") == 2
}

// ParseAddress reads what [Address.String] gives.
func ParseAddress(text string) (Address, error) {
	parts, err := split(text)
	if err != nil {
		return Address{}, err
	}
	if NamesPlace(text) {
		return Address{}, problem.New(problem.Invalid, "%s is a store, and not something in one", text).Next("`sbx store ls %s` lists the addresses", text)
	}
	at := slices.Index(parts, ownDir)
	if at < 0 {
		return placeOf(parts[:len(parts)-1]).Snapshot(parts[len(parts)-1])
	}
	a := Address{placeOf(parts[:at]), strings.Join(parts[at+1:], "/")}
	if kind := a.Kind(); len(parts) != at+4 || kind != api.StoredBackup && kind != api.StoredOffload {
		return Address{}, badAddress(text, "it is neither a snapshot nor a backup")
	}
	return a, nil
}

// Snapshot gives the address of an exported snapshot.
func (p Place) Snapshot(name string) (Address, error) {
	return Address{p, snapshotsDir + name}, names.CheckSnapshot(name)
}

// NewCopy gives an address that has never been used, for a backup or an offload of the workspace with that ID.
func (p Place) NewCopy(id, kind string) Address {
	return Address{p, copiesDir + id + "/" + kind + time.Now().UTC().Format("-20060102-150405-") + strings.ToLower(rand.Text()[:16])}
}

// Name is the last part of the address.
func (a Address) Name() string { return path.Base(a.below) }

// Kind is that of an [api.Stored].
func (a Address) Kind() string {
	if !strings.HasPrefix(a.below, copiesDir) {
		return api.StoredSnapshot
	}
	kind, _, _ := strings.Cut(a.Name(), "-")
	return kind
}

// WorkspaceID is empty for a snapshot.
func (a Address) WorkspaceID() string {
	if !strings.HasPrefix(a.below, copiesDir) {
		return ""
	}
	return path.Base(path.Dir(a.below))
}

func (a Address) String() string {
	if name, exported := strings.CutPrefix(a.below, snapshotsDir); exported {
		return a.Place.String() + "/" + name
	}
	return scheme + a.Bucket + "/" + a.key(a.below)
}
