package e2b

import (
	"io/fs"
	"os"
	"sync"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// A tenant is one that has a seed.
type tenant struct {
	name, tag string
	keys      *Keys
	// file is what the seed was read from.
	file fs.FileInfo
}

// A directory finds tenants by their tags.
type directory struct {
	tenants Tenants
	// withOperator is for a cluster. On a single host the operator has a server of its own.
	withOperator bool

	mu     sync.Mutex
	byName map[string]*tenant
	byTag  sync.Map // *tenant
}

func (d *directory) current(t *tenant) bool {
	file, _ := os.Stat(d.tenants.Home(t.name).E2B().Seed()) // one that has gone is not current
	return durable.Unchanged(t.file, file)
}

func (d *directory) lookUp(tag string) (*tenant, bool) {
	found, _ := d.byTag.Load(tag)
	t, known := found.(*tenant)
	return t, known && d.current(t)
}

func (d *directory) find(tag string) (*tenant, bool) {
	if t, known := d.lookUp(tag); known {
		return t, true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	names, _ := d.tenants.Names() // their keys are then refused
	if d.withOperator {
		names = append([]string{""}, names...)
	}
	before := d.byName
	d.byName = map[string]*tenant{}
	for _, name := range names {
		if t := before[name]; t != nil && d.current(t) {
			d.byName[name] = t
			delete(before, name)
		} else if t, err := d.read(name); err == nil {
			d.byName[name] = t
		}
	}
	for _, gone := range before {
		d.byTag.CompareAndDelete(gone.tag, gone)
	}
	// A tag stays with the first that has it, so that a chosen seed cannot draw another tenant's calls.
	for _, t := range d.byName {
		d.byTag.LoadOrStore(t.tag, t)
	}
	return d.lookUp(tag)
}

func (d *directory) read(name string) (*tenant, error) {
	home := d.tenants.Home(name)
	file, err := os.Stat(home.E2B().Seed())
	if err != nil {
		return nil, err
	}
	keys, err := readTenantsKeys(home)
	if err != nil {
		return nil, err
	}
	return &tenant{name, keys.tag(), keys, file}, nil
}

// readTenantsKeys follows no link to another's seed, which would get the tenant that one's calls and the seed itself.
func readTenantsKeys(home layout.Home) (*Keys, error) {
	var seed []byte
	if err := durable.ReadRecordIn(string(home), home.E2B().Seed(), format, &seed); err != nil {
		return nil, err
	}
	return keysFrom(home.E2B(), seed), nil
}
