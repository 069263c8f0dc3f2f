package compose

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"sbx/internal/proto/agentproto"
)

const maxMounts = 64

// MainBind gives where the main service mounts the repository, which the project knows as source.
// That is where the checkout belongs. It is empty if the service does not mount it.
func (p *Project) MainBind(source string) string {
	for _, v := range p.model.Services[p.source.Main].Volumes {
		if within, err := filepath.Rel(p.mirror.original(v.Source), source); v.Type == types.VolumeTypeBind && err == nil && filepath.IsLocal(within) {
			return path.Join("/", v.Target, within)
		}
	}
	return ""
}

// mounts are in an order in which none hides another.
func (p *Project) mounts(s types.ServiceConfig, tools Tools) (mounts []agentproto.ServiceMount, _ error) {
	for _, v := range s.Volumes {
		m := agentproto.ServiceMount{Target: path.Join("/", v.Target), ReadOnly: v.ReadOnly}
		switch v.Type {
		case types.VolumeTypeVolume:
			m.Kind, m.Source = agentproto.MountVolume, cmp.Or(p.aroundCheckout(v.Source, tools), volumeDir(s, v))
		case types.VolumeTypeTmpfs:
			if m.Kind = agentproto.MountTmpfs; v.Tmpfs != nil {
				m.Mode = fs.FileMode(v.Tmpfs.Mode)
			}
		case types.VolumeTypeBind:
			if bound, err := p.bind(s, "volumes", &m, v.Source, tools); err != nil {
				return nil, err
			} else if !bound {
				continue
			}
		default:
			p.warn(s, "volumes", v.Target, "has a mount of the type %.20s, which is not honoured", v.Type)
			continue
		}
		mounts = append(mounts, m)
	}
	for _, entry := range s.Tmpfs {
		target, options, _ := strings.Cut(entry, ":")
		if options != "" {
			p.warn(s, "tmpfs", target, "mounts %.200s without its options, open to every user", target)
		}
		mounts = append(mounts, agentproto.ServiceMount{Kind: agentproto.MountTmpfs, Target: path.Join("/", target)})
	}
	synced, err := p.syncs(s, tools)
	if err != nil {
		return nil, err
	}
	files, err := p.fileMounts(s)
	if err != nil {
		return nil, err
	}
	if mounts = slices.Concat(synced, mounts, files); len(mounts) > maxMounts {
		return nil, p.fault(s, "volumes", "", "is past the limit of %d mounts", maxMounts)
	}
	slices.SortStableFunc(mounts, func(a, b agentproto.ServiceMount) int { return cmp.Compare(len(a.Target), len(b.Target)) })
	if len(mounts) > 0 && mounts[0].Target == "/" {
		return nil, p.fault(s, "volumes", "", "cannot mount anything at /")
	}
	if s.Name != p.source.Main {
		return mounts, nil
	}
	// The checkout is already where the main service wants it, and nothing may hide it from the search for unsaved work.
	return slices.DeleteFunc(mounts, func(m agentproto.ServiceMount) bool {
		hides := m.Source != m.Target && holds(m.Target, tools.Checkout)
		if hides {
			p.warn(s, "volumes", m.Target, "does not mount %.200s, which would hide the checkout", m.Target)
		}
		return hides || m.Source == m.Target
	}), nil
}

func holds(dir, name string) bool { return strings.HasPrefix(name+"/", dir+"/") }

// aroundCheckout gives the directory at which the main service has a named volume, if the checkout is in there. That directory is then the volume.
func (p *Project) aroundCheckout(volume string, tools Tools) string {
	for _, v := range p.model.Services[p.source.Main].Volumes {
		if target := path.Join("/", v.Target); volume != "" && v.Type == types.VolumeTypeVolume && v.Source == volume && holds(target, tools.Checkout) {
			return target
		}
	}
	return ""
}

// bind fills in m for a path of the project's.
func (p *Project) bind(s types.ServiceConfig, key string, m *agentproto.ServiceMount, source string, tools Tools) (bound bool, _ error) {
	m.Kind, source = agentproto.MountBind, p.mirror.original(source)
	// Of a directory above the repository, such as ../.., the workspace has only the repository.
	if within, err := filepath.Rel(source, tools.CheckoutSource); tools.Checkout != "" && source != "/" && err == nil && filepath.IsLocal(within) {
		m.Source, m.Target = tools.Checkout, path.Join(m.Target, within)
		return true, nil
	}
	inGuest, whyNot, err := tools.Bind(source)
	if err != nil {
		return false, fmt.Errorf("%s: %w", p.describe(s, key, m.Target, "cannot mount %.200s", m.Target), err)
	}
	if m.Source = inGuest; whyNot != "" {
		p.warn(s, key, m.Target, "does not mount %.200s: %s", m.Target, whyNot)
	}
	return whyNot == "", nil
}

// volumeDir is where a volume is in the guest. One without a name is its service's own.
func volumeDir(s types.ServiceConfig, v types.ServiceVolumeConfig) string {
	name := v.Source
	if !plainName(name) {
		name = fmt.Sprintf("%s@%.6x", s.Name, sha256.Sum256([]byte(v.Target)))
		if v.Source != "" {
			name = fmt.Sprintf("@%.6x", sha256.Sum256([]byte(v.Source)))
		}
	}
	dir := path.Join(agentproto.ComposeDir, "volumes", name)
	if v.Volume != nil {
		dir = path.Join(dir, path.Clean("/"+v.Volume.Subpath))
	}
	return dir
}

// seeds are the volumes that start with what the service's image has at their targets, the innermost first.
func (p *Project) seeds(s types.ServiceConfig, mounts []agentproto.ServiceMount, tools Tools) (seeds []seed) {
	for _, v := range s.Volumes {
		made := seed{volume: volumeDir(s, v), target: path.Join("/", v.Target)}
		mounted := slices.ContainsFunc(mounts, func(m agentproto.ServiceMount) bool { return m.Source == made.volume && m.Target == made.target })
		if mounted && (v.Volume == nil || !v.Volume.NoCopy) {
			seeds = append(seeds, made)
		}
	}
	// A bind would hide what the image has in the checkout's place, such as an older copy of the source.
	if s.Name == p.source.Main && p.MainBind(tools.CheckoutSource) != "" {
		seeds = append(seeds, seed{volume: path.Join(agentproto.ComposeDir, "covered"), target: tools.Checkout})
	}
	slices.SortStableFunc(seeds, func(a, b seed) int { return cmp.Compare(len(b.target), len(a.target)) })
	return seeds
}

// syncs mounts what `docker compose watch` would copy at each change.
func (p *Project) syncs(s types.ServiceConfig, tools Tools) (mounts []agentproto.ServiceMount, _ error) {
	if s.Develop == nil {
		return nil, nil
	}
	const key = "develop.watch"
	for _, trigger := range s.Develop.Watch {
		source := p.mirror.original(trigger.Path)
		if !strings.HasPrefix(string(trigger.Action), string(types.WatchActionSync)) {
			p.warn(s, key, path.Base(source), "does not %.20s at a change of %.200s", trigger.Action, p.source.Files.Title(source))
			continue
		}
		if trigger.Action != types.WatchActionSync {
			p.warn(s, key, path.Base(source), "only syncs %.200s; `sbx service restart` restarts the service", p.source.Files.Title(source))
		}
		m := agentproto.ServiceMount{Target: path.Join("/", trigger.Target)}
		if bound, err := p.bind(s, key, &m, source, tools); err != nil {
			return nil, err
		} else if !bound {
			continue
		}
		m.Kind = agentproto.MountSync
		for _, pattern := range trigger.Ignore {
			m.Keep = append(m.Keep, path.Clean(pattern))
		}
		mounts = append(mounts, m)
	}
	return mounts, nil
}

// fileMounts are the secrets and the configs.
func (p *Project) fileMounts(s types.ServiceConfig) (mounts []agentproto.ServiceMount, _ error) {
	add := func(key, dir string, ref types.FileReferenceConfig, object types.FileObjectConfig) (err error) {
		text := object.Content
		if object.File != "" {
			text, err = p.source.Files.Read(p.mirror.original(object.File))
		} else if object.Environment != "" {
			text = p.mirror.env[object.Environment]
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p.describe(s, key, ref.Source, "cannot be read"), err)
		}
		m := agentproto.ServiceMount{Kind: agentproto.MountFile, Target: cmp.Or(ref.Target, ref.Source), ReadOnly: true, Data: []byte(text), Mode: 0o444}
		if !path.IsAbs(m.Target) {
			m.Target = path.Join(dir, m.Target)
		}
		if ref.Mode != nil {
			m.Mode = fs.FileMode(*ref.Mode).Perm()
		}
		// What is no number leaves the file to root.
		m.UID, _ = strconv.Atoi(ref.UID)
		m.GID, _ = strconv.Atoi(ref.GID)
		mounts = append(mounts, m)
		return nil
	}
	for _, ref := range s.Secrets {
		if err := add("secrets", "/run/secrets", types.FileReferenceConfig(ref), types.FileObjectConfig(p.model.Secrets[ref.Source])); err != nil {
			return nil, err
		}
	}
	for _, ref := range s.Configs {
		if err := add("configs", "/", types.FileReferenceConfig(ref), types.FileObjectConfig(p.model.Configs[ref.Source])); err != nil {
			return nil, err
		}
	}
	return mounts, nil
}
