package devcontainer

import (
	"fmt"
	"path/filepath"
	"strings"

	"sbx/internal/base/problem"
)

// readRunArgs honours the arguments of `docker run` that have a counterpart, and names the others.
func (s *settings) readRunArgs(section *node) {
	for args := section.elements(); len(args) > 0; {
		n := args[0]
		args = args[1:]
		flag, value, joined := splitFlag(n.scalar())
		// The image's name is not among these, so a word with no dash is a value.
		if !joined && len(args) > 0 && !strings.HasPrefix(args[0].scalar(), "-") {
			value, args = args[0].scalar(), args[1:]
		}
		switch flag {
		case "-e", "--env":
			s.addEnv(n, s.containerEnv, value)
		case "--env-file":
			s.addEnvFile(n, value)
		case "-u", "--user":
			s.containerUser = value
		case "-p", "--publish":
			s.addPublished(n, value)
		case "-v", "--volume":
			s.addMount(n, readVolume(n, value))
		case "--mount":
			s.addMount(n, checkMount(n, parseMount(value)))
		case "--init":
		default:
			n.warn("is not honoured: %.80s", flag)
		}
	}
}

// splitFlag takes --flag=VALUE, -fVALUE, -f=VALUE and "-f VALUE" in one argument.
func splitFlag(arg string) (flag, value string, joined bool) {
	if len(arg) > 2 && arg[0] == '-' && arg[1] != '-' {
		return arg[:2], strings.TrimLeft(arg[2:], "= "), true
	}
	return strings.Cut(arg, "=")
}

// addEnv takes NAME=VALUE, or a bare NAME for the host's value.
func (s *settings) addEnv(n *node, env map[string]string, entry string) {
	name, value, given := strings.Cut(entry, "=")
	if !given && !s.config.source.Trust {
		n.warn("takes the host's %.80s as unset: reading it needs --trust", name)
		return
	}
	if !given {
		value, given = s.config.source.Env[name]
	}
	if given {
		env[name] = value
	}
}

// An envFile is read late, because initializeCommand may be what writes it.
type envFile struct {
	at *node
	place
}

// addEnvFile takes a path that is relative to the project, where Docker would be run.
func (s *settings) addEnvFile(n *node, name string) {
	source := s.config.source
	if !filepath.IsAbs(name) {
		name = filepath.Join(s.config.localFolder(), s.config.project, name)
	}
	inside, _ := filepath.Rel(s.config.localFolder(), name) // both are absolute
	switch local := filepath.IsLocal(inside); {
	// Such a file is often kept out of git, so the folder has it and the commit does not.
	case source.Trust && (source.Folder != "" || !local):
		s.envFiles = append(s.envFiles, envFile{n, hostPlace(name)})
	case local:
		s.envFiles = append(s.envFiles, envFile{n, place{tree: source.FS, name: inside}})
	default:
		n.warn("is not honoured: a file outside the repository needs --trust")
	}
}

// envFromFiles reads Docker's format, in which quotes are part of the value.
func (s *settings) envFromFiles() (map[string]string, error) {
	env := map[string]string{}
	for _, file := range s.envFiles {
		text, err := readText(file.tree, file.name, file.String())
		if problem.Is(err, problem.NotFound) && !s.config.source.Trust {
			file.at.warn("is not honoured: %v in the commit, and the host's needs --trust", err)
		} else if problem.Is(err, problem.NotFound) {
			file.at.warn("is not honoured: %v", err)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", file.at.describe("cannot be honoured"), err)
		}
		for line := range strings.SplitSeq(text, "\n") {
			if line = strings.TrimLeft(line, " \t"); line != "" && line[0] != '#' {
				s.addEnv(file.at, env, line)
			}
		}
	}
	return env, nil
}
