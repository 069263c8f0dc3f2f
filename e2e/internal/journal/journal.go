// Package journal is the model against which the fault test checks a workspace's writes.
// Each write appends its number to a file, syncs that, and reads it all back.
package journal

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Recovery is a workspace's return from a backup, as its object tells of it.
type Recovery struct {
	BackupAt time.Time
	// DiskLost says that the node that it came from will never have it again.
	DiskLost bool
}

// A Model has what one workspace owes its user.
type Model struct {
	issued int
	// owed has when each write was acknowledged, or first read back.
	owed map[int]time.Time
	// missed is a write that some reply since the last Settle lacked.
	missed int
}

// Next numbers a write, which may or may not be made.
func (m *Model) Next() int {
	m.issued++
	return m.issued
}

// Acknowledge takes the file as the reply to write n had it.
func (m *Model) Acknowledge(n int, file string, at time.Time) error {
	writes, err := m.parse(file)
	if err != nil {
		return err
	} else if !writes[n] {
		return fmt.Errorf("write %d was acknowledged, and not made", n)
	}
	for owed := range m.owed {
		if !writes[owed] {
			m.missed = owed
		}
	}
	if m.owed == nil {
		m.owed = map[int]time.Time{}
	}
	for made := range writes {
		if _, known := m.owed[made]; !known {
			m.owed[made] = at
		}
	}
	return nil
}

func (m *Model) parse(file string) (map[int]bool, error) {
	writes := map[int]bool{}
	for line := range strings.FieldsSeq(file) {
		n, err := strconv.Atoi(line)
		if err != nil || n < 1 || n > m.issued {
			return nil, fmt.Errorf("nobody wrote %q", line)
		} else if writes[n] {
			return nil, fmt.Errorf("write %d was made twice", n)
		}
		writes[n] = true
	}
	return writes, nil
}

// A Tally counts the writes that the workspace itself no longer has.
type Tally struct{ Kept, Lost int }

// Settle judges the file once the faults are over, given the recoveries since the last call
// and the file in each snapshot that was kept of a copy. From then on that file is what is owed.
func (m *Model) Settle(file string, recoveries []Recovery, snapshots []string) (t Tally, _ error) {
	has, err := m.parse(file)
	kept := map[int]bool{}
	for _, snapshot := range snapshots {
		writes, unreadable := m.parse(snapshot)
		err = errors.Join(err, unreadable)
		for n := range writes {
			kept[n] = true
		}
	}
	if err != nil {
		return t, err
	}
	if m.missed != 0 && len(recoveries) == 0 {
		return t, fmt.Errorf("a reply lacked write %d, and the workspace tells of no recovery", m.missed)
	}
	m.missed = 0
	for n, at := range m.owed {
		if has[n] {
			continue
		}
		after := slices.DeleteFunc(slices.Clone(recoveries), func(r Recovery) bool { return at.Before(r.BackupAt) })
		switch {
		case len(after) == 0:
			return t, fmt.Errorf("write %d of %s is gone, and came after no backup that was recovered: %v", n, at.Format(time.StampMilli), recoveries)
		case kept[n]:
			t.Kept++
		case slices.ContainsFunc(after, func(r Recovery) bool { return r.DiskLost }):
			t.Lost++
		default:
			return t, fmt.Errorf("write %d is gone and in none of %d snapshots, though its node came back", n, len(snapshots))
		}
		delete(m.owed, n)
	}
	return t, nil
}
