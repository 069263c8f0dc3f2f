package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"testing"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
)

const startDocker = `sudo service docker start >/dev/null
	timeout 300 sh -c 'until docker version >/dev/null 2>&1; do sleep 0.2; done'
	`

// containers has two counters, which each serve one connection and count into it. Another container reaches
// one by name. The workspace reaches the other at a published port, whose packets the firewall translates.
const containers = `
docker network create app
docker run --detach --name web --network app --publish 8080:80 web
count='while echo $((n += 1)); do sleep 0.1; done | nc -l -p 7'
docker run --detach --name near --network app busybox sh -c "$count"
docker run --detach --name far --publish 7007:7 busybox sh -c "$count"
docker run --detach --name client --network app --volume "$PWD:/out" busybox sh -c 'until nc near 7 -e sh -c "cat >/out/near"; do sleep 0.1; done'
bash -c 'until cat </dev/tcp/198.19.255.2/7007 >far; do sleep 0.1; done' >/dev/null 2>&1 &
timeout 60 sh -c 'until test -s near -a -s far; do sleep 0.1; done'
`

// stillCounting waits for both counts to go on, and shows any gap in them.
const stillCounting = `timeout 60 sh -c 'for f in near far; do
	was=$(wc -l <$f); until test $(wc -l <$f) -gt $((was + 2)); do sleep 0.1; done; head -n $was $f | awk "NR != \$1"; done; echo counting'`

func TestDockerRunsUnderGVisor(t *testing.T) {
	h := rig.New(t, "SBX_DRIVER=gvisor")
	origin, port := outside.Loopback(t)
	outside.Serve(t, origin, nil, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "served") })
	fetch := "wget -qO- http://host.sbx.internal:" + port
	h.Sbx("create", "w", "--template", "docker", "--host-port", port)
	h.Expect("w", startDocker+"docker info --format '{{.Driver}}'", "overlay2")
	load := h.Command("exec", "w", "--", "docker", "import", "-", "busybox")
	load.Stdin = bytes.NewReader(busyboxLayer(h))
	h.Output(load)
	h.Sh("w", "docker build --tag web - <<'END'\nFROM busybox\nRUN "+fetch+" >/page && rm /bin/yes\nCMD httpd -f -h /\nEND")
	h.Expect("w", `docker run --rm --tty web sh -c 'test -t 0 && ! test -e /bin/yes && printf terminal'`, "terminal")
	h.Sh("w", containers)
	h.Expect("w", `web=$(docker inspect --format '{{.NetworkSettings.Networks.app.IPAddress}}' web)
		docker run --rm busybox sh -c "ping -c1 -W1 $web >/dev/null || echo isolated"`, "isolated")
	h.Expect("w", "sudo iptables -t nat -S DOCKER | grep -c -- '! -i .* -j DNAT'", "2")

	const state = "pgrep -a 'dockerd|containerd|httpd|^nc$'; sudo iptables -S; sudo iptables -t nat -S"
	want := h.Sh("w", state)
	check := func(name string) {
		t.Helper()
		h.Expect(name, "curl --silent --show-error --noproxy '*' 127.0.0.1:8080/page", "served")
		h.Expect(name, "docker exec client sh -c 'wget -qO- web/page 172.17.0.1:8080/page; "+fetch+"'", "served\nserved\nserved")
		h.Expect(name, stillCounting, "counting")
		h.Expect(name, state, want)
	}
	check("w")
	h.Sbx("pause", "w")
	check("w")
	h.Sbx("fork", "w", "child")
	check("w")
	h.Sbx("stop", "w")
	check("child")
	h.Sbx("fork", "child", "grandchild")
	h.Sbx("rm", "--force", "child")
	check("grandchild")
	h.Expect("grandchild", "docker rm --force web >/dev/null; docker run --rm --network app web cat /page", "served")
	h.Expect("w", startDocker+"docker start web >/dev/null; curl --silent --noproxy '*' --retry 30 --retry-all-errors --retry-delay 1 127.0.0.1:8080/page", "served")
}
