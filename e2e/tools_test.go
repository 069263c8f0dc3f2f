package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/e2e/internal/rig"
	ti "sbx/internal/testkit/testimage"
)

// These download from conda-forge at their first run.

// told runs sbx, which must succeed, and gives what it said on the way.
func told(h *rig.Host, args ...string) string {
	h.T.Helper()
	r := h.Try(args...)
	if r.Code != 0 {
		h.T.Fatal(r)
	}
	return r.Stderr
}

func expectTold(h *rig.Host, said, text string, want bool) {
	h.T.Helper()
	if strings.Contains(said, text) != want {
		h.T.Fatalf("whether sbx says %q should be %t:\n%s", text, want, said)
	}
}

// agentsOutput has an agent make a workspace through `sbx mcp` with flags, and gives the output of a command there.
func agentsOutput(h *rig.Host, command string, flags ...string) string {
	h.T.Helper()
	transport := &sdk.CommandTransport{Command: h.Command(append([]string{"mcp"}, flags...)...)}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(h.T.Context(), transport, nil)
	rig.Must(h.T, err)
	defer session.Close()
	call := func(tool string, arguments map[string]string) map[string]any {
		result, err := session.CallTool(h.T.Context(), &sdk.CallToolParams{Name: tool, Arguments: arguments})
		rig.Must(h.T, err)
		if result.IsError {
			h.T.Fatalf("%s: %+v", tool, result.Content[0])
		}
		return result.StructuredContent.(map[string]any)
	}
	name := uniqueName()
	call("create", map[string]string{"name": name})
	return strings.TrimSpace(fmt.Sprint(call("exec", map[string]string{"workspace": name, "command": command})["stdout"]))
}

// glibcLayer is the host's C library, and nothing else that a tool could lean on.
func glibcLayer(h *rig.Host) []byte {
	const dir = "lib/x86_64-linux-gnu/"
	entries := []ti.Entry{ti.Symlink("lib64/ld-linux-x86-64.so.2", "/"+dir+"ld-linux-x86-64.so.2")}
	for _, name := range strings.Fields("ld-linux-x86-64.so.2 libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 librt.so.1 libutil.so.1") {
		entries = append(entries, ti.File(dir+name, 0o755, readText(h.T, "/"+dir+name)))
	}
	return ti.Tar(entries...)
}

func TestTools(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "DOCKER_CONFIG=")
	const version = `python -c 'import ssl, sys; print("%d.%d" % sys.version_info[:2])'`
	files := map[string]string{"backend/.python-version": "3.14\r\n", "version.sh": version}
	plain := h.Repo("plain", files)
	const hint = "--tool auto would add python@3.14 from backend/.python-version"
	expectTold(h, told(h, "create", "--repo", plain), hint, true)
	expectTold(h, told(h, "create", "--repo", plain), hint, false)
	h.Expect("plain", "command -v python || echo none", "none")

	files[devcontainerFile] = `{"postCreateCommand": "sh version.sh >/tmp/hook", "remoteEnv": {"PATH": "/first:${containerEnv:PATH}"}}`
	repo := h.Repo("app", files)
	h.Sbx("create", "a", "--repo", repo, "--tool", "auto", "--egress", "none", "--on-start", "sh version.sh >>/tmp/hook")
	h.Expect("a", "cat /tmp/hook; echo ${PATH%%:*}", "3.14\n3.14\n/first")
	rig.Equal(t, "over ssh", h.Sbx("ssh", "a", "--", version), "3.14")
	h.Expect("a", "bash -lc 'sh version.sh'", "3.14")
	// The tool is the user's to add to, and the programs of its dependencies hide none of the image's.
	h.Expect("a", `test -w "$(dirname "$(command -v pip)")"; command -v tput`, "/usr/bin/tput")
	h.Expect("a", "sudo sh version.sh", "3.14")
	expectTold(h, h.Sbx("info", "a"), "python@3.14", true)

	// With such a .condarc, only the cache can serve.
	h.WriteFiles(h.Dir, map[string]string{"user/.config/sbx/config.toml": `tool = ["python@3.14"]`, "user/.condarc": "["})
	h.Sbx("create", "b")
	h.Refused(2, ".condarc is not a conda configuration", "create", "--tool", "python@3.99")
	h.WriteFiles(h.Dir, map[string]string{"user/.condarc": ""})
	h.Sbx("stop", "b")
	h.Expect("b", version, "3.14")
	rig.Equal(t, "its tools", fmt.Sprint(h.Info("b").Tools, h.Info("plain").Tools), "[python@3.14] []")
	rig.Equal(t, "a run", h.Sbx("run", "--", "sh", "-c", version), "3.14")
	rig.Equal(t, "a run with --tool none", h.Sbx("run", "--tool", "none", "--", "sh", "-c", "command -v python || echo none"), "none")
	rig.Equal(t, "an agent", agentsOutput(h, version), "3.14")

	registry := ti.NewRegistry(t)
	alpine := registry.Push(t, "musl:1", ti.New(t, v1.Config{}, busyboxLayer(h)))
	small := registry.Push(t, "glibc:1", ti.New(t, v1.Config{User: "app"}, busyboxLayer(h), glibcLayer(h)))
	forgetLater(h, alpine, small)
	h.Sbx("create", "small", "--image", small)
	h.Expect("small", `stat -c %u:%g "$(command -v pip)"; echo `+strconv.Quote(version)+" | sh -l", "1234:2345\n3.14")

	h.Sbx("snapshot", "b", "ready", "--disk-only")
	before := h.States()
	h.Refused(2, "needs an image with glibc", "create", "--image", alpine)
	h.Refused(2, "not a version of python", "create", "--tool", "python@newest")
	h.Refused(2, "needs a repository", "create", "--tool", "auto")
	h.Refused(2, "settles --tool", "create", "--from", "ready", "--tool", "uv")
	expectTold(h, h.Refused(1, "no python@3.99; the nearest versions are 3.", "create", "--tool", "python@3.99").Stderr, "3.14", true)
	rig.Equal(t, "workspaces after the refusals", h.States(), before)
}

func TestEachToolchainBuildsAProgram(t *testing.T) {
	rig.Long(t)
	for tools, script := range map[string]string{
		"python@3.14 uv": `pip install --quiet cowsay && cowsay -t x >/dev/null && uv init -q . && uv add -q six && uv run python -c 'import six; print(six.u("works"))'`,
		"node@22":        `echo '{"name":"tool","version":"1.0.0","bin":"a.js"}' >package.json && printf '#!/usr/bin/env node\nconsole.log("works")' >a.js && npm install -g . >/dev/null && tool`,
		"go":             `printf 'package main\nimport _ "net"\nfunc main() { println("works") }' >main.go && go mod init mine 2>/dev/null && go install && mine 2>&1`,
		"rust":           `cargo init -q --name tool && echo 'fn main() { println!("works") }' >src/main.rs && cargo install -q --path . && tool`,
		"java@21":        `echo 'class A { public static void main(String[] a) { System.out.println("works"); } }' >A.java && javac A.java && "$JAVA_HOME/bin/java" A`,
	} {
		t.Run(tools, func(t *testing.T) {
			h := rig.New(t, "SBX_TOOL="+tools)
			h.Sbx("create", "w")
			h.Expect("w", script, "works")
		})
	}
}

func TestDebian13(t *testing.T) {
	rig.Long(t)
	h := rig.New(t)
	h.Sbx("create", "w", "--template", "debian13", "--tool", "uv")
	h.Expect("w", `. /etc/os-release; echo $VERSION_ID; id -un; sudo apt-get install --yes tree >/dev/null; bash -lc 'type tree tmux vi uv' >/dev/null
		git config filter.lfs.required; ! grep -rs bookworm /etc/apt/sources.list /etc/apt/sources.list.d`, "13\ndev\ntrue")
}
