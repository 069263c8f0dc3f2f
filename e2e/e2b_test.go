package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testcache"
	"sbx/pkg/api"
	"sbx/templates"
)

// controlCases runs classes of python/e2b_control.py, which must leave no workspace.
func controlCases(h *rig.Host, python string, classes ...string) {
	h.T.Helper()
	h.Output(h.Tool(python, append([]string{rig.Absolute(h.T, "python", "e2b_control.py")}, classes...)...))
	rig.Equal(h.T, "what is left", h.States(), "")
}

func TestE2BWithThePythonSDK(t *testing.T) {
	t.Parallel()
	if python := rig.Python(t, "python"); outside.Alone(t, "e2b-base") {
		controlCases(rig.New(t, "GIT_AUTHOR_NAME=The Owner").WithE2B(), python, "Lifecycle", "Reach", "Faults", "Storage")
	}
}

func TestE2BWithTheOldestPythonSDK(t *testing.T) {
	t.Parallel()
	if python := rig.OldPython(t); outside.Alone(t, "e2b-base") {
		controlCases(rig.New(t).WithE2B(), python, rig.Effort([]string{"Lifecycle"}, []string{"Lifecycle", "Storage"})...)
	}
}

func TestE2BWithTheJavaScriptSDK(t *testing.T) {
	t.Parallel()
	node := rig.Need(t, "node")
	rig.Need(t, rig.Absolute(t, "js", "node_modules", ".bin", "tsc")) // which comes with the SDK
	if outside.Alone(t, "e2b-base") {
		h := rig.New(t).WithE2B().With(rig.Effort("LONG=", "LONG=1"))
		rig.Equal(t, "the script", h.Output(h.Tool(node, rig.Absolute(t, "js", "e2b.js"))), "done")
		rig.Equal(t, "what is left", h.States(), "")
	}
}

// It needs about 4 GiB of memory.
func TestE2BWithAHundredSandboxesAtOnce(t *testing.T) {
	rig.Long(t)
	if python := rig.Python(t, "python"); outside.Alone(t, "e2b-base") {
		controlCases(rig.New(t, "SBX_POOL=2").WithE2B(), python, "Crowd")
	}
}

func TestE2BBuildsFromAnImage(t *testing.T) {
	rig.Long(t)
	python := rig.Python(t, "python")
	if !outside.Alone(t, "e2b-base") {
		return
	}
	listener, port := outside.Loopback(t)
	outside.Serve(t, listener, nil, registry.New(registry.Logger(log.New(io.Discard, "", 0))).ServeHTTP)
	debian, err := templates.Get(t.Context(), testcache.Dir(t), templates.Default)
	rig.Must(t, err)
	layer, err := tarball.LayerFromFile(debian.Tar)
	rig.Must(t, err)
	image, err := mutate.AppendLayers(empty.Image, layer)
	rig.Must(t, err)
	ref, err := name.ParseReference("localhost:" + port + "/debian:test")
	rig.Must(t, err)
	rig.Must(t, remote.Write(ref, image))
	h := rig.New(t, "SBX_E2B_HOST_REGISTRIES=true").WithE2B()
	controlCases(h.With("IMAGE="+ref.String()), python, "Images")
	h.Sbx("template", "rm", ref.String())
}

// byName trusts the certificate that sbx made, and has only the variables that do not name a URL.
func byName(h *rig.Host) *rig.Host {
	h = h.WithE2B().With("SSL_CERT_FILE=" + filepath.Join(h.Home, "e2b", "cert.pem"))
	h.Env = slices.DeleteFunc(h.Env, func(entry string) bool { return strings.HasPrefix(entry, "E2B_") && strings.Contains(entry, "_URL=") })
	return h
}

func TestE2BOnANetwork(t *testing.T) {
	t.Parallel()
	python, old := rig.Python(t, "python"), rig.OldPython(t)
	world := outside.Enter(t, map[string]string{"api.test": "203.0.113.1", "other.test": "203.0.113.2", "*.boxes.test": outside.Host}, "e2b-base")
	if world == nil {
		return
	}
	cert, trust := outside.Certificate(t, "api.test", "other.test")
	for _, address := range []string{"203.0.113.1:443", "203.0.113.2:443"} {
		// Backwards, since a secret that comes back as it is gets masked.
		outside.Serve(t, world.Listen(address), cert, func(w http.ResponseWriter, r *http.Request) {
			login := []byte(r.Header.Get("Authorization"))
			slices.Reverse(login)
			fmt.Fprintf(w, "%s", login)
		})
	}
	controlCases(rig.New(t, trust).WithE2B(), python, "Network")

	h := byName(rig.New(t, "SBX_E2B_LISTEN="+outside.Host+":8443", "SBX_E2B_DOMAIN=boxes.test"))
	for _, sdk := range []string{python, old} {
		rig.Equal(t, sdk, h.Output(h.Tool(sdk, rig.Absolute(t, "python", "e2b_byname.py"))), "done")
	}
	plain, err := http.Get("http://" + outside.Host + ":8443/v2/sandboxes")
	rig.Must(t, err)
	defer plain.Body.Close()
	rig.Equal(t, "the answer to plain HTTP", plain.StatusCode, http.StatusBadRequest)
	h.Refused(1, "has the daemon serve", "e2b", "stop")
}

// The interpreter's package that openai-agents pins calls https://PORT-ID.DOMAIN whatever the variables say.
func TestAgentFrameworksOnE2B(t *testing.T) {
	rig.Long(t)
	python := rig.OldPython(t)
	rig.Need(t, filepath.Join(filepath.Dir(python), "smolagent"))
	if outside.Enter(t, map[string]string{"*.sbx.localhost": "127.0.0.1"}, "e2b-base", "code-interpreter-v1") == nil {
		return
	}
	h := rig.New(t).WithE2B()
	h = h.With("SSL_CERT_FILE="+filepath.Join(h.Home, "e2b", "cert.pem"), "HF_HUB_OFFLINE=1")
	for _, framework := range []string{"openai-agents", "smolagents"} {
		rig.Equal(t, framework, h.Output(h.Tool(python, rig.Absolute(t, "python", "e2b_agents.py"), framework)), "done")
		rig.Equal(t, "what is left", h.States(), "")
	}
}

// An SDK cannot start a daemon, so none of its calls may make one give way.
func TestTheE2BListenerOutlivesAnUpgrade(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Program = filepath.Join(h.Dir, "sbx")
	install := func() { h.Output(h.Tool("cp", "--remove-destination", rig.Binary(), h.Program)) }
	install()
	list := func(env map[string]string) {
		answer := h.Output(h.Tool(rig.Need(t, "curl"), "-sS", "--noproxy", "*", "-H", "X-API-Key: "+env["E2B_API_KEY"], env["E2B_API_URL"]+"/v2/sandboxes"))
		rig.Equal(t, "the list", answer, "[]")
	}
	daemon := func() int { return rig.JSON[api.Daemon](h, "daemon", "status").PID }
	env, before := rig.JSON[map[string]string](h, "e2b", "env"), daemon()
	install()
	list(env)
	rig.Equal(t, "the daemon", daemon(), before)
	h.Eventually("a command has replaced the daemon", func() bool { h.Sbx("ls"); return daemon() != before })
	list(env)
}
