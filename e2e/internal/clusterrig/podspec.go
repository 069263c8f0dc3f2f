package clusterrig

import "io/fs"

// podSpec is the part of Kubernetes's type that the rig follows.
type podSpec struct {
	ServiceAccountName string
	SecurityContext    struct{ FSGroup int }
	Containers         []container
	Volumes            []volume
}

type container struct {
	Args []string
	Env  []struct {
		Name, Value string
		ValueFrom   struct{ FieldRef struct{ FieldPath string } }
	}
	EnvFrom []struct{ SecretRef struct{ Name string } }
	Ports   []struct {
		Name          string
		ContainerPort int
	}
	ReadinessProbe  struct{ HTTPGet struct{ Path, Port string } }
	SecurityContext securityContext
	VolumeMounts    []mount
}

type securityContext struct {
	RunAsUser, RunAsGroup              int
	Privileged, ReadOnlyRootFilesystem bool
	AllowPrivilegeEscalation           *bool
	Capabilities                       struct{ Add, Drop []string }
}

type mount struct {
	Name, MountPath string
	ReadOnly        bool
}

type volume struct {
	Name   string
	Secret *struct {
		SecretName  string
		DefaultMode fs.FileMode
	}
	Projected          *struct{ DefaultMode fs.FileMode }
	HostPath, EmptyDir *struct{}
}

func (c container) port(name string) int {
	for _, p := range c.Ports {
		if p.Name == name {
			return p.ContainerPort
		}
	}
	return 0
}
