package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"sbx/e2e/internal/rig"
)

// These replay how each editor uses ssh, with netprobe in the part of its server.

// likeVSCode feeds a script to a shell that has no terminal and stays open. It
// reaches the server through SOCKS, or if set so through the server's socket.
func likeVSCode(h sshHost) {
	socks, socket := freePort(h.T), filepath.Join(shortDir(h.T), "server")
	s := converse(h.Host, h.ssh("-v", "-T", "-D", socks, "-L", socket+":/tmp/code.sock", "-o", "ConnectTimeout=15", "sbx-api"))
	_, err := s.in.WriteString(`mkdir -p "$HOME/.vscode-server" && cd "$_" && pwd
{ netprobe echo tcp 127.0.0.1:7200 & } | head -1
{ netprobe echo unix /tmp/code.sock & } | head -1
`)
	rig.Must(h.T, err)
	for _, line := range []string{"/home/dev/.vscode-server", "listening", "listening"} {
		s.expect(line)
	}
	management, err := throughSOCKS(h.T, socks, "127.0.0.1:7200")
	extensions, laterErr := throughSOCKS(h.T, socks, "127.0.0.1:7200")
	expectEcho(h.T, extensions, laterErr)
	expectEcho(h.T, management, err)
	expectEchoAt(h.T, "unix", socket)
	// Where the guest cannot download the server, it is uploaded.
	h.Output(h.openssh("scp", "sbx.conf", "sbx-api:.vscode-server/server.tar.gz"))
	fmt.Fprintln(s.in, "ls")
	s.expect("server.tar.gz")
}

// likeCursor pipes its installer into a login shell. The server outlives that connection, and the next finds it.
func likeCursor(h sshHost) {
	install := h.ssh("-T", "sbx-api", "bash --login -c bash")
	install.Stdin = strings.NewReader(`mkdir -p ~/.cursor-server
netprobe echo tcp 127.0.0.1:7201 >~/.cursor-server/log 2>&1 </dev/null &
until grep listening ~/.cursor-server/log; do sleep 0.1; done
`)
	rig.Equal(h.T, "the installer's output", h.Output(install), "listening")
	socks := freePort(h.T)
	h.cat("-T", "-D", socks, "sbx-api")
	conn, err := throughSOCKS(h.T, socks, "127.0.0.1:7201")
	expectEcho(h.T, conn, err)
}

// likeJetBrains does everything on one connection: probes under a terminal, sftp, and a tunnel to a detached server.
func likeJetBrains(h sshHost) {
	master := h.master()
	h.prints("/home/dev", append(master, "-tt", "sbx-api", "/bin/bash -lc 'echo $HOME'")...)
	h.fails(h.ssh(append(master, "-tt", "sbx-api", "test -f ~/.cache/JetBrains/worker")...), 1, "")
	upload := h.openssh("sftp", append(master, "-b", "-", "sbx-api")...)
	upload.Stdin = strings.NewReader("-mkdir .cache\nmkdir .cache/JetBrains\nput netprobe .cache/JetBrains/worker\nchmod 755 .cache/JetBrains/worker\n")
	h.Output(upload)
	h.prints("listening", append(master, "-tt", "sbx-api", "{ setsid ~/.cache/JetBrains/worker echo tcp 127.0.0.1:5990 </dev/null 2>&1 & } | head -1")...)
	port := freePort(h.T)
	h.Output(h.ssh(append(master, "-O", "forward", "-L", port+":127.0.0.1:5990", "sbx-api")...))
	expectEchoAt(h.T, "tcp", net.JoinHostPort("127.0.0.1", port))
}

// likeZed runs many commands through a master, each after a bare cd, and mixes them with scp on paths relative to home.
func likeZed(h sshHost) {
	master := h.master()
	run := func(command string) []string { return append(master, "-T", "sbx-api", "cd; "+command) }
	h.prints("/bin/bash\nLinux\nID=debian", run("sh -c 'echo $SHELL'; uname -s; grep ^ID= /etc/os-release")...)
	h.fails(h.ssh(run(".zed_server/server version")...), 127, "")
	h.prints("", run("mkdir -p .zed_server")...)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	fmt.Fprintln(w, "#!/bin/sh\nexec cat")
	rig.Must(h.T, w.Close())
	h.WriteFiles(h.Dir, map[string]string{"server.gz": packed.String()})
	h.Output(h.openssh("scp", append(master, "server.gz", "sbx-api:.zed_server/download.gz")...))
	h.prints("", run("gunzip -f .zed_server/download.gz && chmod 755 .zed_server/download && mv .zed_server/download .zed_server/server")...)
	server := converse(h.Host, h.ssh(run(".zed_server/server proxy")...))
	server.echoes("a message")
	h.prints("terminal", append(master, "-tt", "sbx-api", "test -t 0 && echo terminal")...)
	server.echoes("another")
}

func opensEditors(h sshHost) {
	bin := filepath.Join(h.Dir, "bin")
	rig.Must(h.T, os.Mkdir(bin, 0o755))
	editor := h.With("PATH=" + bin)
	editor.Refused(1, "is not installed", "open", "api")
	for _, program := range []string{"cursor", "zed", "xdg-open"} {
		rig.Must(h.T, os.WriteFile(filepath.Join(bin, program), []byte("#!/bin/sh\necho \"${0##*/} $*\"\n"), 0o755))
	}
	editor.Refused(2, "does not know", "open", "api", "--editor", "ed")
	editor.Refused(1, "ssh-config --install", "open", "api")
	h.Sbx("ssh-config", "--install")
	rig.Equal(h.T, "the first installed", editor.Sbx("open", "api"), "cursor --folder-uri vscode-remote://ssh-remote+sbx-api/workspace")
	rig.Equal(h.T, "the setting", editor.With("SBX_EDITOR=zed").Sbx("open", "api"), "zed ssh://sbx-api/workspace")
	rig.Equal(h.T, "the flag", editor.Sbx("open", "api", "--editor", "jetbrains"),
		"xdg-open jetbrains-gateway://connect#type=ssh&deploy=false&host=sbx-api&port=22&user=sbx&projectPath=%2Fworkspace")
}
