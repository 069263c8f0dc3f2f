package keeper

import (
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/sys/durable"
)

// A Ledger keeps a record for each lasting workspace that the node has. By it the node tells a
// workspace that was removed from a disk that was replaced, and its own copy from a later one.
type Ledger interface {
	Load() ([]Record, error)
	Save(Record) error
	Delete(Record) error
}

// A Phase is where a copy stands in a move. Only one with none takes calls.
type Phase string

const (
	// arriving has been claimed, and is yet to be adopted.
	arriving Phase = "arriving"
	// leaving is being put to sleep and backed up, which the node may call off by itself.
	leaving Phase = "leaving"
	// released may have been let go, so only the object can say whose it is.
	released Phase = "released"
	// superseded is another node's by now.
	superseded Phase = "superseded"
	// gone leaves only backups to delete, or notices to give.
	gone Phase = "gone"
)

// A Record is what a node knows of one lasting workspace.
type Record struct {
	Tenant string `json:"tenant,omitempty"`
	ID     string `json:"id"`
	// Name is the one that its object has.
	Name string `json:"name"`
	// Epoch is 0 until an object has had it.
	Epoch int64 `json:"epoch,omitempty"`
	Phase Phase `json:"phase,omitempty"`
	// Wake says that the node owes it a start.
	Wake bool `json:"wake,omitempty"`

	// Backup is the latest, and Stamp the copy's when that was taken.
	Backup cluster.Backup `json:"backup,omitzero"`
	Stamp  string         `json:"stamp,omitempty"`
	// Offered is the last address that was sent to the object, and Counted the last that it is known to have taken.
	Offered string `json:"offered,omitempty"`
	Counted string `json:"counted,omitempty"`
	// Spent are backups that will never count again, and the offload of a copy that is dropped.
	Spent []string `json:"spent,omitempty"`
	// Purge says that it was removed while it was this node's, so that none of its backups is needed.
	Purge bool `json:"purge,omitempty"`

	// Notices are yet to be given. Told have been, and the object may still have them.
	Notices []string `json:"notices,omitempty"`
	Told    []string `json:"told,omitempty"`
}

type key struct{ tenant, id string }

func (r Record) key() key       { return key{r.Tenant, r.ID} }
func (r Record) object() string { return cluster.WorkspaceName(r.Tenant, r.Name) }

// current reports whether the latest backup has all of the copy.
func (r Record) current(c Copy) bool { return c.Stamp != "" && c.Stamp == r.Stamp }

// counts reports whether the object names the latest backup.
func (r Record) counts() bool { return r.Backup.Address == r.Counted }

// unoffered gives the latest backup if no object can have it. One that may is for the next node to delete.
func (r Record) unoffered() string {
	if r.Backup.Address == r.Offered {
		return ""
	}
	return r.Backup.Address
}

const format = 1

// A Directory is a ledger with a file for each record.
type Directory string

func (d Directory) path(r Record) string {
	return filepath.Join(string(d), url.PathEscape(cluster.WorkspaceName(r.Tenant, r.ID))+".json")
}

// Load passes over a damaged record, whose workspace the object then vouches for.
func (d Directory) Load() (all []Record, _ error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(string(d))
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), ".json") {
			continue
		}
		var r Record
		if err := durable.ReadRecord(filepath.Join(string(d), e.Name()), format, &r); errors.Is(err, durable.ErrNewer) {
			return nil, err
		} else if err == nil {
			all = append(all, r)
		}
	}
	return all, err
}

func (d Directory) Save(r Record) error { return durable.WriteRecord(d.path(r), format, r) }

func (d Directory) Delete(r Record) error {
	if err := durable.Remove(d.path(r)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
