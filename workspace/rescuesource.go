package workspace

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/pkg/driver"
	"sbx/workspace/internal/volumes"
)

// The prefixes of what is not a workspace. No workspace's name has a colon.
const (
	snapshotSource = "snapshot:"
	volumeSource   = "volume:"
)

// A rescueSource is a disk as --rescue names it, which takes no record to find:
// NAME, snapshot:NAME, either with /volume-N after it, or volume:NAME.
type rescueSource struct {
	kind, name string
	// volume is the name of a volume's directory in the machine's disk.
	volume string
}

func (s rescueSource) String() string { return path.Join(s.kind+s.name, s.volume) }

func (s rescueSource) disk(home layout.Home) string {
	switch s.kind {
	case snapshotSource:
		return filepath.Join(home.Snapshot(s.name).Machine().Disk(), s.volume)
	case volumeSource:
		return home.Volume(s.name).Data()
	}
	return filepath.Join(home.Workspace(s.name).Machine().Disk(), s.volume)
}

// volumesIn gives the sources for the volumes that a machine has.
func (s rescueSource) volumesIn(dir layout.Machine) (all []rescueSource) {
	contents, _ := machine.Read(dir) // it may be what is damaged
	for i := range driver.MaxVolumes {
		if _, err := os.Lstat(driver.VolumeDir(dir.Disk(), i)); err == nil || contents.Offloaded != nil && i < len(contents.Volumes) {
			all = append(all, rescueSource{s.kind, s.name, driver.VolumeDir("", i)})
		}
	}
	return all
}

func (s rescueSource) command() string {
	name := "rescue"
	if names.CheckWorkspace(s.name) == nil {
		name = names.WithSuffix(s.name, "-rescue")
	}
	if s.volume != "" {
		name = names.WithSuffix(name, "-"+s.volume)
	}
	return fmt.Sprintf("`sbx create %s --rescue %s`", name, s)
}

// remedy says how to get at the files of the source, which is the machine in dir.
func (s rescueSource) remedy(dir layout.Machine) string {
	text := s.command() + " gives a workspace with what can be read of its files"
	for _, v := range s.volumesIn(dir) {
		text += ", and " + v.command() + " one with those of a volume"
	}
	return text
}

func (s *stateDir) findRescueSource(text string) (rescueSource, error) {
	var source rescueSource
	for _, kind := range []string{snapshotSource, volumeSource} {
		if strings.HasPrefix(text, kind) {
			source.kind = kind
		}
	}
	var hasVolume bool
	source.name, source.volume, hasVolume = strings.Cut(text[len(source.kind):], "/")
	missing := problem.New(problem.NotFound, "there is no disk named %.200q", text).Next("`sbx doctor --state` prints the command for each one that is damaged")
	var dir layout.Machine
	switch source.kind {
	case volumeSource:
		if hasVolume || names.CheckVolume(source.name) != nil {
			return source, missing
		}
		return s.findVolumeSource(source, missing)
	case snapshotSource:
		if names.CheckSnapshot(source.name) != nil || !s.snapshots.Exists(source.name) {
			return source, missing
		}
		dir = s.home.Snapshot(source.name).Machine()
	default:
		if !s.exists(source.name) {
			return source, names.NoWorkspace(source.name)
		}
		dir = s.home.Workspace(source.name).Machine()
	}
	if hasVolume && !slices.Contains(source.volumesIn(dir), source) {
		return source, missing
	}
	return source, nil
}

// findVolumeSource follows a volume into the workspace that has it.
func (s *stateDir) findVolumeSource(source rescueSource, missing error) (rescueSource, error) {
	if _, err := os.Lstat(source.disk(s.home)); err == nil {
		return source, nil
	}
	all, _ := s.names() // Without them there is nowhere else to look.
	for _, name := range all {
		for _, lent := range (rescueSource{name: name}).volumesIn(s.home.Workspace(name).Machine()) {
			if volumes.Owner(lent.disk(s.home)) == source.name {
				return lent, nil
			}
		}
	}
	return source, missing
}
