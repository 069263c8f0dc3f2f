// Package devcontainer reads a repository's devcontainer.json, and turns it
// into an image and a plan for setting a workspace up. The repository is
// untrusted: the file reaches nothing on the host unless [Source.Trust] is set.
package devcontainer

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/state/hook"
	"sbx/templates/internal/compose"
)

// workspaces is where the specification's tools put a checkout.
const workspaces = "/workspaces"

// A Config is a devcontainer.json as it was understood.
type Config struct {
	source Source
	path   string
	// project is the directory of the repository that the file describes.
	project string
	doc     *document
	notes   notes
	// told is how many of the warnings have been reported.
	told     int
	expanded int64

	image string
	build *build
	// compose has no paths if there is no Compose project.
	compose compose.Source
	// checkout is the repository's directory in the guest, and workdir where commands start.
	checkout, workdir string
	features          []request
	featureOrder      *node
	initialize        hook.Hook
}

// A build is a Dockerfile and what it is run with.
type build struct {
	dockerfile, context place
	target              string
	args                map[string]string
	// inline replaces the Dockerfile's text, and images are the names that FROM resolves first.
	inline  string
	images  map[string]*image.Image
	service bool
}

// Read gives the source's configuration, or nil if it has none.
func Read(source Source) (c *Config, err error) {
	if !source.Ignored {
		c, err = readFile(source)
	}
	switch asked := source.Compose; {
	case err != nil:
		return c, err
	case len(asked.Files) > 0 && (c == nil || c.compose.Main != ""):
		return composeAlone(source, c)
	case len(asked.Profiles)+len(asked.Services) > 0 && (c == nil || len(c.compose.Paths) == 0):
		return nil, problem.New(problem.Invalid, "--profile and --service need a Compose project").Next("add --compose FILE")
	}
	return c, nil
}

// composeAlone is the configuration of a plain workspace with the services that the user has asked for.
func composeAlone(source Source, replaced *Config) (*Config, error) {
	c := &Config{source: source, checkout: path.Join("/workspace", source.Name)}
	c.workdir = c.checkout
	if replaced != nil {
		c.notes.warn(replaced.path + " is not used, because --compose replaces its dockerComposeFile")
	}
	var err error
	c.doc, err = parse("", "{}", &c.notes, c.expand)
	c.readCompose()
	return c, err
}

func readFile(source Source) (*Config, error) {
	c := &Config{source: source, path: path.Clean(source.Path), project: path.Clean(source.Within)}
	if source.Path == "" {
		found := source.Find()
		if len(found) == 0 {
			return nil, nil
		}
		if c.path = found[0]; len(found) > 1 {
			c.notes.warn(fmt.Sprintf("%s is used, and not %.400s; --devcontainer PATH chooses", c.path, strings.Join(found[1:], " or ")))
		}
	} else if !filepath.IsLocal(c.path) {
		return nil, problem.New(problem.Invalid, "%.200q is not a path within the repository", source.Path).Next("write it like .devcontainer/go/devcontainer.json")
	}
	text, err := readText(source.FS, c.path, c.path)
	if err != nil {
		return nil, err
	}
	if project, ok := projectOf(c.path); ok {
		c.project = project
	}
	// Other values may refer to the folders, so a first reading is for those alone.
	c.workdir = path.Join(workspaces, source.Name, c.project)
	if c.doc, err = parse(c.path, text, &notes{}, c.expand); err != nil {
		return nil, err
	}
	c.readFolders()
	if c.doc, err = parse(c.path, text, &c.notes, c.expand); err != nil {
		return nil, err
	}
	c.read()
	return c, c.doc.err
}

func (c *Config) read() {
	root := c.doc.root
	if !is[object](root) {
		root.fail("must be an object")
		return
	}
	c.readFolders()
	c.readCompose()
	c.readImage()
	c.features = c.readRequests(root.get("features"))
	c.featureOrder = root.get("overrideFeatureInstallOrder")
	c.featureOrder.texts()
	if n := root.get("initializeCommand"); !n.empty() {
		if h := readHook(n, n.key); c.source.Trust {
			c.initialize = h
		} else {
			n.warn("is not run: a command on the host needs --trust")
		}
	}
	c.newSettings().readFile()
	warnOfRest(root, true)
}

func (c *Config) readImage() {
	root := c.doc.root
	c.image = strings.TrimSpace(root.get("image").text())
	section := root.get("build")
	// The two at the top are the older spelling.
	dockerfile := cmp.Or(section.get("dockerfile"), section.get("dockerFile"), root.get("dockerFile"))
	context := cmp.Or(section.get("context"), root.get("context"))
	switch {
	case !root.get("dockerComposeFile").empty():
		if unused := cmp.Or(root.get("image"), dockerfile); unused != nil {
			unused.warn("is not used, as the service has its own")
		}
	case dockerfile.text() != "":
		c.build = &build{
			dockerfile: c.locate(dockerfile, dockerfile.text()), context: c.locate(cmp.Or(context, dockerfile), context.text()),
			target: section.get("target").text(), args: section.get("args").textMap(),
		}
		if c.image != "" {
			root.get("image").warn("is not used, as there is a Dockerfile")
		}
	case !section.empty():
		section.fail("names no dockerfile")
	case c.image == "" && !root.get("image").absent():
		root.get("image").refuse("name an image, or pass --trust if it comes from a variable", "is empty")
	case c.image == "":
		c.notes.warn(c.path + " names no image and no Dockerfile, so the base template is used")
	}
	for _, n := range section.members() {
		if !n.empty() && !slices.Contains([]string{"dockerfile", "dockerFile", "context", "target", "args"}, n.key) {
			n.warn("is not honoured")
		}
	}
}

// readFolders settles where the repository goes and where commands start.
func (c *Config) readFolders() {
	root, mounted := c.doc.root, false
	// part is the directory of the repository that the file expects to find where the whole of it goes.
	part := "."
	c.checkout = path.Join(workspaces, c.source.Name)
	if n := root.get("workspaceMount"); !n.empty() {
		m := readMount(n)
		within, err := filepath.Rel(m.source, c.localFolder())
		if m.kind != "bind" {
			c.checkout, mounted = m.target, true
		} else if err == nil && filepath.IsLocal(within) {
			c.checkout, mounted = path.Join(m.target, within), true
			if within != "." {
				n.warn("is honoured for the repository alone, at %s", c.checkout)
			}
		} else if inner, _ := filepath.Rel(c.localFolder(), m.source); holds(inner, c.project) {
			c.checkout, mounted, part = m.target, true, inner
		} else {
			n.warn("is not honoured: its source is not the repository")
		}
	}
	n := root.get("workspaceFolder")
	switch folder := path.Clean(n.text()); {
	case n.text() == "":
		c.workdir = path.Join(c.checkout, c.project)
	case !path.IsAbs(folder):
		n.fail("must be an absolute path")
	case holds(c.checkout, folder):
		c.workdir = path.Join(c.checkout, part, strings.TrimPrefix(folder, c.checkout))
	case mounted || holds(folder, c.checkout):
		c.workdir = folder
	default:
		c.checkout, c.workdir, part = folder, path.Join(folder, c.project), c.project
	}
	if part != "." {
		cmp.Or(root.get("workspaceMount"), n).warn("gets the whole repository, so %.200s is at %.400s", part, path.Join(c.checkout, part))
	}
}

// holds reports whether name is dir or is under it. Both are clean.
func holds(dir, name string) bool {
	return dir == name || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// Path is that of the file within its repository.
func (c *Config) Path() string { return c.path }

// Refusal says why no workspace can be made from the configuration, if that is so.
func (c *Config) Refusal() error {
	if len(c.notes.refusals) > 0 {
		return c.notes.refusals[0]
	}
	return nil
}

// Warnings names all that is not honoured, refusals first.
func (c *Config) Warnings() []string {
	all := []string{}
	for _, refusal := range c.notes.refusals {
		all = append(all, fmt.Sprintf("%s (create refuses it; %s)", refusal.Message, refusal.Hint))
	}
	return append(all, c.notes.warnings...)
}

// Properties gives the file under the specification's names, with variables resolved.
func (c *Config) Properties() map[string]any {
	properties := c.doc.root.plain().(map[string]any)
	properties["workspaceFolder"] = c.workdir
	if c.build == nil {
		return properties
	}
	section, _ := properties["build"].(map[string]any)
	if section == nil {
		section = map[string]any{}
	}
	for older, name := range map[string]string{"dockerFile": "dockerfile", "context": "context"} {
		if value, set := properties[older]; set && section[name] == nil {
			section[name] = value
		}
		delete(properties, older)
	}
	properties["build"] = section
	return properties
}

// warnOfRest names the properties that nothing reads. Those that are unknown
// are worth a warning only in the user's own file.
func warnOfRest(root *node, own bool) {
	known := append(lifecycle(),
		"$schema", "name", "image", "build", "dockerFile", "context", "dockerComposeFile", "service", "runServices",
		"features", "overrideFeatureInstallOrder", "workspaceFolder", "workspaceMount", "initializeCommand",
		"containerEnv", "remoteEnv", "containerUser", "remoteUser", "userEnvProbe", "forwardPorts", "appPort",
		"hostRequirements", "mounts", "runArgs",
		// These hold whatever their value: the agent is an init, create waits for
		// every hook, and no file is shared with a user of the host.
		"init", "waitFor", "updateRemoteUserUID")
	for _, n := range root.members() {
		switch why := unhonoured(root, n, own); {
		case why != "":
			n.warn("is not honoured: %s", why)
		case !own || n.empty() || slices.Contains(known, n.key) || n.key == "overrideCommand" || n.key == "shutdownAction":
		default:
			if at := slices.IndexFunc(known, func(key string) bool { return strings.EqualFold(key, strings.TrimSpace(n.key)) }); at >= 0 {
				n.warn("is not a known property; did you mean %s?", known[at])
			} else {
				n.warn("is not a known property")
			}
		}
	}
}

func unhonoured(root, n *node, own bool) (why string) {
	switch key := n.key; {
	case key == "overrideCommand" && n.value == false && root.get("dockerComposeFile").empty():
		return "the image's own command is never started; use postStartCommand"
	case n.empty():
	case key == "privileged", key == "capAdd", key == "securityOpt":
		return "root in a workspace already has all that its driver allows"
	case !own:
	case key == "customizations", key == "extensions", key == "settings", key == "devPort":
		return "it is for editors"
	case key == "portsAttributes", key == "otherPortsAttributes":
		return "`sbx forward` forwards plain TCP"
	case key == "shutdownAction" && n.value != "none":
		return "a workspace pauses when it is idle"
	case key == "secrets":
		return "pass them with --secret or --env"
	}
	return ""
}
