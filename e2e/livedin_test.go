package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

const livedInTemplate = `FROM sbx/base
USER root
RUN printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d && apt-get update && \
    apt-get install -y --no-install-recommends bubblewrap gdb-minimal htop node-pg nodejs postgresql python3-psutil tmux vim
USER dev
ENV PGHOST=127.0.0.1 PGDATABASE=postgres
RUN /usr/lib/postgresql/*/bin/initdb --no-sync --auth=trust ~/db && printf 'unix_socket_directories = /tmp\nshared_buffers = 16MB\n' | sed "s,/tmp,'&'," >>~/db/postgresql.conf
`

// livedInBuild lets the second test find the steps that the first has cached.
var livedInBuild sync.Mutex

// buildLivedIn always uses gVisor, since under emulation the packages would take an hour to install.
func buildLivedIn(h *rig.Host) (template string) {
	livedInBuild.Lock()
	defer livedInBuild.Unlock()
	h.WriteFiles(h.Dir, map[string]string{"template/Dockerfile": livedInTemplate})
	return h.Sbx("template", "build", "lived-in", "template", "--driver", "gvisor")
}

// bank is a web project. Its tests keep its server and its database busy until the file /tmp/finish appears.
func bank() map[string]string {
	return map[string]string{
		"greeting.js": "module.exports = 'Hello';\n",
		"server.js": `const { Pool } = require('pg');
const pool = new Pool({ idleTimeoutMillis: 0 });
const routes = {
  '/': async () => require('./greeting'),
  '/open': () => pool.query('DROP TABLE IF EXISTS accounts; CREATE TABLE accounts AS SELECT id, 1000 AS balance FROM generate_series(0, 9) id').then(() => 'open'),
  '/move': q => pool.query('UPDATE accounts SET balance = balance + CASE id WHEN $1 THEN $2 ELSE -$2::int END WHERE id IN ($1, $1 + 1)', [q.get('to'), q.get('sum')]).then(r => r.rowCount),
  '/statement': () => pool.query("SELECT string_agg(balance::text, ' ' ORDER BY id) || repeat(' ', 200000) AS text FROM accounts").then(r => r.rows[0].text),
};
// An emulated guest on a busy host can stall for longer than these usually allow.
require('http').createServer({ keepAliveTimeout: 0, requestTimeout: 0 }, async (req, res) => {
  const url = new URL(req.url, 'http://bank');
  res.end(String(await routes[url.pathname](url.searchParams)));
}).listen(8080, () => console.log('listening'));
`,
		"bank.test.js": `const assert = require('assert'), fs = require('fs'), http = require('http'), test = require('node:test');
const agent = new http.Agent({ keepAlive: true });
const get = path => new Promise((resolve, reject) => http.get('http://127.0.0.1:8080' + path, { agent }, async res => resolve((await res.toArray()).join(''))).on('error', reject));
const move = async (to, sum) => assert.equal(await get('/move?to=' + to + '&sum=' + sum), '2');
test('no transfer is lost or made twice', async () => {
  await get('/open');
  for (let round = 0; round < 2 || !fs.existsSync('/tmp/finish'); round++) {
    await Promise.all([0, 2, 4, 6, 8].map(async to => { await move(to, round); await move(to, -round); }));
    assert.equal((await get('/statement')).length, 200049);
    fs.writeFileSync('/tmp/round', String(round));
    await new Promise(resolve => setTimeout(resolve, 50));
  }
  for (const to of [0, 2, 4, 6, 8]) await move(to, to + 1);
  fs.writeFileSync('/tmp/statement', (await get('/statement')).trim() + '\n');
  agent.destroy();
});
`,
	}
}

// A desk is a person's terminal, with tmux running in a workspace.
type desk struct {
	*rig.Terminal
	h    *rig.Host
	name string
}

// sees waits until the tmux window in front shows text.
func (d desk) sees(text string) {
	d.h.T.Helper()
	awaitInGuest(d.h, d.name, fmt.Sprintf("tmux capture-pane -pJ | grep -qF -- '%s'", text), "tmux capture-pane -p")
}

func (d desk) newWindow(command string) {
	d.Type("\x02c" + command + "\r")
}

// resize waits until tmux, which keeps a row for itself, has passed the size on.
func (d desk) resize(cols, rows uint16) {
	d.h.T.Helper()
	d.Resize(cols, rows)
	awaitInGuest(d.h, d.name, fmt.Sprintf(`test "$(stty -F $(tmux display -p '#{pane_tty}') size)" = '%d %d'`, rows-1, cols), "tmux list-clients")
}

// awaitInGuest waits until a shell condition holds, and otherwise fails with what the second script prints.
func awaitInGuest(h *rig.Host, name, condition, explain string) {
	h.T.Helper()
	if r := h.Try("exec", name, "--timeout", rig.SlowLimit().String(), "--", "sh", "-c", "until "+condition+"; do sleep 0.3; done"); r.Code != 0 {
		h.T.Fatalf("%s\n%s", r, h.Try("exec", name, "--", "sh", "-c", explain).Stdout)
	}
}

func TestALivedInWorkspace(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "TERM=xterm-kitty", "COLORTERM=truecolor")
	h.Sbx("create", "web", "--template", buildLivedIn(h), "--repo", h.Repo("bank", bank()), "--memory", "1G")

	d := desk{h.Terminal(h.Command("ssh", "web")), h, "web"}
	d.Await("dev@web")
	d.Type("echo $TERM-$COLORTERM; /usr/lib/postgresql/*/bin/pg_ctl -t 600 -D ~/db -l ~/db.log start; tmux\r")
	d.Await("xterm-256color-truecolor")
	d.AwaitSlow("0:bash")
	d.Type("node --watch server.js\r")
	d.sees("listening")
	const page = "curl -s localhost:8080"
	h.Expect("web", page, "Hello")

	t.Log("vim")
	d.newWindow("vim greeting.js")
	d.sees("module.exports")
	d.resize(120, 40)
	d.Type(":echo 'size' &columns &lines\r")
	d.sees("size 120 39")
	d.Type("fHcwGrüße")
	d.sees("Grüße")
	d.Type("\x03")
	awaitInGuest(h, "web", "! tmux capture-pane -p | grep -q INSERT", "tmux capture-pane -p")
	d.Type("\x1a")
	d.sees("Stopped")
	d.Type("fg\r")
	d.sees("module.exports")
	d.Type(":wq\r")
	awaitInGuest(h, "web", page+" | grep -q Grüße", "cat greeting.js; tmux capture-pane -pt 0")

	t.Log("htop")
	d.newWindow("htop; echo left-$?")
	d.sees("Load average")
	d.resize(150, 50)
	awaitInGuest(h, "web", "tmux capture-pane -p | sed -n 49p | grep -q F10", "tmux capture-pane -p")
	d.sees("postgres: checkpointer")
	d.Type("q")
	d.sees("left-0")

	t.Log("Node's REPL")
	d.newWindow("node; echo left-$?")
	d.sees("> ")
	d.Type("half a thought\x03process.stdout.on('resize', () => console.log('now', process.stdout.columns)), 6 * 7\r")
	d.sees("42")
	d.resize(100, 30)
	d.sees("now 100")
	d.Type("\x04")
	d.sees("left-0")

	t.Log("the tests, through a fork and a pause")
	d.newWindow("PYTHONUNBUFFERED=1 python3 -c 'print(1000000 * \"7\")' | (head -c1 >/tmp/first; until test -e /tmp/finish; do sleep 1; done; wc -c >/tmp/count) &")
	d.Type("node --test; echo $? >/tmp/code\r")
	awaitInGuest(h, "web", "test -s /tmp/round -a -s /tmp/first", "tmux capture-pane -p")
	copies := append(strings.Fields(h.Sbx("fork", "web", "try", "--count", "3")), "web")
	h.Sbx("pause", "web")
	d.Wait()
	for _, name := range copies {
		h.Sh(name, "test ! -e /tmp/code; touch /tmp/finish")
	}
	for _, name := range copies {
		awaitInGuest(h, name, "test -s /tmp/code -a -s /tmp/count", "tmux capture-pane -p")
		h.Expect(name, "cat /tmp/code /tmp/statement /tmp/count || tmux capture-pane -p; "+page, "0\n1001 999 1003 997 1005 995 1007 993 1009 991\n1000000\nGrüße")
		// Only the five shells in tmux are left, and it has no client.
		awaitInGuest(h, name, `test -z "$(tmux list-clients)" -a $(pgrep -cx bash) = 5`, "tmux list-clients; ps ax")
	}

	t.Log("left alone")
	h.Sbx(append([]string{"rm", "--force"}, copies[:3]...)...)
	h.Sbx("ttl", "web", "--idle", "6s")
	h.Eventually("it falls asleep", func() bool {
		time.Sleep(200 * time.Millisecond)
		return h.Info("web").State == api.Paused
	})
	h.Expect("web", page, "Grüße")
}

const readProcesses = `import psutil, warnings
warnings.simplefilter("error")
me = psutil.Process()
print(me.as_dict()["name"], me.memory_full_info().rss > 0, psutil.virtual_memory().available > 0, psutil.swap_memory().total)
psutil.disk_io_counters(), psutil.net_io_counters(), psutil.net_connections(), psutil.cpu_stats(), psutil.cpu_times_percent(), psutil.getloadavg()
print([p.name() for p in psutil.process_iter() if p.pid == me.ppid()])
`

func TestEverydayToolsOnGVisor(t *testing.T) {
	t.Parallel()
	h := withSSH(rig.New(t, "SBX_DRIVER=gvisor"))
	h.WriteFiles(h.Dir, map[string]string{
		"processes.py": readProcesses, "watched.c": "int g;\nint main(void) {\n\tg = 6;\n\tg = 7;\n\treturn 0;\n}\n",
	})
	h.Sbx("create", "w", "--template", buildLivedIn(h.Host))
	h.Output(h.Tool(rig.Need(t, "gcc"), "-g", "-static", "-o", "watched", "watched.c"))
	h.Sbx("cp", "watched", "processes.py", "w:.")

	h.Expect("w", "python3 processes.py; true", "python3 True True 0\n['sh']")
	h.Expect("w", "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all sh -c 'ip -o -4 addr | grep -o 127.0.0.1/8; script -qc tty /dev/null'", "127.0.0.1/8\n/dev/pts/0\r")

	// The watchpoint is set in the parent, and fires in a fork.
	h.Sh("w", `mkfifo go; setsid gdb -nx -q -batch -ex 'set breakpoint always-inserted on' -ex 'break main' -ex run \
		-ex 'watch g' -ex continue -ex 'shell cat go' -ex continue ./watched >log 2>&1 </dev/null &`)
	awaitInGuest(h.Host, "w", "pgrep -xf 'cat go'", "cat log")
	h.Sbx("fork", "w", "twin")
	awaitInGuest(h.Host, "twin", "echo >go; while pgrep -x gdb; do sleep 0.1; done; true", "cat log")
	h.Expect("twin", "grep 'New value' log", "New value = 6\nNew value = 7")

	foreign := withSSH(h.With("TERM=xterm-ghostty", "COLORTERM=truecolor", "LANG=de_DE.UTF-8", "LC_ALL=en_US.UTF-8"))
	r := foreign.Start(foreign.ssh("-tt", "-o", "SendEnv LANG LC_*", "sbx-w", "perl -e 1; tput colors; echo $COLORTERM; locale charmap"))()
	rig.Equal(t, "what a foreign terminal gets", r.Stdout, "256\r\ntruecolor\r\nUTF-8\r\n")
}

func TestAShellWithoutItsConnection(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "box")
	h.Sh("box", "mkfifo jobs")
	for i, keys := range []string{
		"",
		"while read -r job; do touch $job; done <>jobs",
		"until test -e go; do read -t 1.5; done; touch waited",
		"until test -e go; do sleep 0.1; done; seq 9; touch printed",
	} {
		terminal := h.Terminal(h.Command("ssh", "box"))
		terminal.Type(fmt.Sprintf("echo $$ >pid%d; echo ready-$((%[1]d+1)); %s\r", i, keys))
		terminal.Await(fmt.Sprint("ready-", i+1))
		terminal.Type("\x13") // Ctrl-S
	}
	h.Sbx("pause", "box")
	// By the time that the idle shell is hung up, the others have been judged too.
	awaitInGuest(h, "box", "! kill -0 $(cat pid0)", "ps ax")
	h.Sh("box", "sleep 3; for f in pid1 pid2 pid3; do kill -0 $(cat $f) || { echo $f was hung up; exit 1; }; done; touch go; echo worked >jobs")
	awaitInGuest(h, "box", "test -e worked -a -e waited -a -e printed", "ls; ps ax")
}
