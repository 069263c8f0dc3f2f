package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image/png"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

// An interpreter is the server in one workspace of the template code-interpreter-v1.
type interpreter struct {
	h    *rig.Host
	name string
}

type cell struct {
	Code     string            `json:"code"`
	Language string            `json:"language,omitempty"`
	Context  string            `json:"context_id,omitempty"`
	Env      map[string]string `json:"env_vars,omitempty"`
	Dir      string            `json:"cwd,omitempty"`
}

type cellEvent struct {
	Type, Text, Name, Value, Traceback, HTML string
	PNG                                      []byte
	Data, Chart, JSON                        json.RawMessage
}

func (i interpreter) call(method, path string, body any) *http.Response {
	i.h.T.Helper()
	text, err := json.Marshal(body)
	rig.Must(i.h.T, err)
	req, err := http.NewRequestWithContext(i.h.T.Context(), method, "http://interpreter"+path, bytes.NewReader(text))
	rig.Must(i.h.T, err)
	req.Header.Set("Content-Type", "application/json")
	web := http.Client{Timeout: rig.SlowLimit(), Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return i.h.Client().Dial(i.h.T.Context(), i.name, 49999)
	}}}
	reply, err := web.Do(req)
	rig.Must(i.h.T, err)
	return reply
}

func (i interpreter) answer(method, path string, body any) string {
	i.h.T.Helper()
	reply := i.call(method, path, body)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	rig.Must(i.h.T, err)
	return fmt.Sprint(reply.StatusCode, " ", string(text))
}

// follow gives a function that reads up to the next event of a type, and one that hangs up.
func (i interpreter) follow(c cell) (until func(kind string) []cellEvent, hangUp func() error) {
	reply := i.call("POST", "/execute", c) //nolint:bodyclose // hangUp does
	lines := json.NewDecoder(reply.Body)
	return func(kind string) (events []cellEvent) {
		i.h.T.Helper()
		for len(events) == 0 || events[len(events)-1].Type != kind {
			var e cellEvent
			rig.Must(i.h.T, lines.Decode(&e))
			events = append(events, e)
		}
		return events
	}, reply.Body.Close
}

// run gives the results, and all that happened as text.
func (i interpreter) run(c cell) (results []cellEvent, summary string) {
	i.h.T.Helper()
	until, hangUp := i.follow(c)
	defer hangUp() //nolint:errcheck // it has been read to its end
	by := map[string]string{}
	for _, e := range until("end_of_execution") {
		if by[e.Type] += e.Text; e.Type == "result" {
			results = append(results, e)
		} else if e.Type == "error" {
			by[e.Type] += e.Name + ": " + e.Value
		}
	}
	var parts []string
	for _, kind := range []string{"stdout", "stderr", "result", "error"} {
		if by[kind] != "" {
			parts = append(parts, kind+" "+strings.TrimSpace(by[kind]))
		}
	}
	return results, strings.Join(parts, "; ")
}

func (i interpreter) says(c cell) string {
	i.h.T.Helper()
	_, summary := i.run(c)
	return summary
}

func (i interpreter) expect(c cell, want string) {
	i.h.T.Helper()
	if got := i.says(c); got != want {
		i.h.T.Errorf("%v in %s gives %q, want %q", c, i.name, got, want)
	}
}

func newInterpreter(h *rig.Host, name string, flags ...string) interpreter {
	h.Sbx(append([]string{"create", name, "--template", "code-interpreter-v1"}, flags...)...)
	return interpreter{h, name}
}

func TestTheInterpretersLanguages(t *testing.T) {
	rig.Long(t)
	i := newInterpreter(rig.New(t), "a", "--env", "WHO=it's a")
	for _, c := range []struct{ language, code, want string }{
		{"", "import sys; x = 6; print('é'); print('b', file=sys.stderr); x * 7", "stdout é; stderr b; result 42"},
		{"", "'pandas' in sys.modules, 'pandas' in dir()", "result (True, False)"},
		{"python", "1 / 0", "error ZeroDivisionError: division by zero"},
		{"python", "!pwd", "stdout /home/user"},
		{"python", "for n in range(3000): print(end='x', flush=True)", "stdout " + strings.Repeat("x", 3000)},
		{"js", "const x = await Promise.resolve(6); console.log('é'); console.error('b'); x * 7", "stdout é; stderr b; result 42"},
		{"js", "import { EOL } from 'os'; require('path').join('a', `${x}`, EOL.length + '')", "result a/6/1"},
		{"js", "throw new RangeError('far')", "error RangeError: far"},
		{"js", "process.stdout.write('a'); void process.stderr.write(Buffer.from('é'))", "stdout a; stderr é"},
		{"ts", "const n: number = 2; n", "result 2"},
		{"bash", "x=6\ncat\n\techo é; echo b >&2", "stdout é; stderr b"},
		{"bash", "echo $((x * 7)); (exit 3)", "stdout 42; error ExitCode: 3"},
		{"bash", ". /home/user/.bashrc; set -eu; PROMPT_COMMAND='echo no'; exec >/tmp/log", ""},
		{"bash", "false; echo $x$unset", "stdout 6"},
		{"bash", "printf bye; exit 4", "stdout bye; error ExitCode: 4"},
		{"bash", "echo a$x", "stdout a; stderr sbx: this context has lost its variables, because its shell had ended, at an exit or at a failure under set -e"},
	} {
		i.expect(cell{Code: c.code, Language: c.language}, c.want)
	}
	for language, code := range map[string]string{"python": "import os; print(os.environ['WHO'])", "js": "console.log(process.env.WHO)", "bash": `echo "$WHO"`} {
		i.expect(cell{Code: code, Language: language, Env: map[string]string{"WHO": "\"$1\"\n\\'"}}, "stdout \"$1\"\n\\'")
		i.expect(cell{Code: code, Language: language}, "stdout it's a")
	}
	i.h.Sbx("set", "a", "--env", "WHO=set later")
	i.expect(cell{Code: "os.environ['WHO']"}, "result set later")
	i.expect(cell{Code: "echo $WHO", Language: "bash"}, "stdout set later")

	i.says(cell{Code: "exit", Language: "bash"})
	expectIn(i.h, i.says(cell{Code: "echo $WHO", Language: "bash"}), "stdout set later")

	// A kernel that the user installs is found by its name, whatever is broken beside it.
	i.h.Sh("a", `python -m ipykernel install --user --name mine --env FROM spec && cd ~/.local/share/jupyter/kernels && mkdir broken && echo { >broken/kernel.json`)
	i.expect(cell{Code: "import os; os.environ['FROM'] + os.environ['ONCE']", Language: "mine", Env: map[string]string{"ONCE": "!"}}, "result spec!")
	expectIn(i.h, i.answer("POST", "/execute", cell{Language: "R"}), "use the template code-interpreter-full")

	// The user can change what the kernel's root has made, and the kernel sees what the user installs.
	i.expect(cell{Code: "open('made', 'w').close()"}, "")
	i.h.Sh("a", "echo more >>made && pip install --quiet cowsay")
	i.expect(cell{Code: "import cowsay"}, "")
	for language, code := range map[string]string{"python": "print(os.getcwd())", "js": "console.log(Deno.cwd())", "bash": "pwd"} {
		i.expect(cell{Code: code, Language: language, Dir: "it's new"}, "stdout /home/user/it's new")
	}
	i.expect(cell{Code: "cd /", Language: "bash"}, "")
	i.expect(cell{Code: "pwd", Language: "bash", Dir: "it's new"}, "stdout /")
	expectIn(i.h, i.answer("POST", "/execute", cell{Language: "cobol"}), "400 there is no kernel for 'cobol'")
	expectIn(i.h, i.answer("POST", "/execute", map[string]int{"code": 1}), "400 code must be a string")
}

func TestTheInterpreterWithRAndJava(t *testing.T) {
	rig.Long(t)
	i := interpreter{rig.New(t), "a"}
	i.h.Sbx("create", "a", "--template", "code-interpreter-full", "--env", "WHO=it's a")
	for language, code := range map[string]struct{ set, use, show, fail string }{
		"r":    {"x <- 6", "cat(x * 7)", "cat(Sys.getenv('WHO'))", "stop('far')"},
		"java": {"int x = 6;", "System.out.print(x * 7);", `System.out.print(System.getProperty("WHO"));`, `throw new RuntimeException("far");`},
	} {
		i.says(cell{Code: code.set, Language: language})
		i.expect(cell{Code: code.use, Language: language}, "stdout 42")
		awkward := "\"$1\"\n%env é😀 =%x \\u000a\\" + strings.Repeat("y", 70_000)
		if got := i.says(cell{Code: code.show, Language: language, Env: map[string]string{"WHO": awkward}}); got != "stdout "+awkward {
			t.Errorf("in %s the variable is %.100q", language, got)
		}
		i.expect(cell{Code: code.show, Language: language}, "stdout it's a")
		if got := i.says(cell{Code: code.fail, Language: language}); !strings.HasPrefix(got, "error ") || !strings.Contains(got, "far") {
			t.Errorf("%s gives %q", code.fail, got)
		}
	}
	results, summary := i.run(cell{Code: "plot(1:3)", Language: "r"})
	rig.Equal(t, "the results of "+summary, len(results), 1)
	_, err := png.Decode(bytes.NewReader(results[0].PNG))
	rig.Must(t, err)

	for language, code := range map[string]struct{ wait, use string }{
		"r":    {"cat('on\\n'); flush.console(); Sys.sleep(1000)", "cat(x)"},
		"java": {`System.out.println("on"); Thread.sleep(1000000);`, "System.out.print(x);"},
	} {
		until, hangUp := i.follow(cell{Code: code.wait, Language: language})
		until("stdout")
		rig.Must(t, hangUp())
		i.expect(cell{Code: code.use, Language: language}, "stdout 6")
	}
}

func TestTheInterpretersResults(t *testing.T) {
	rig.Long(t)
	i := newInterpreter(rig.New(t), "a")
	only := func(code string) cellEvent {
		t.Helper()
		results, summary := i.run(cell{Code: "import matplotlib.pyplot as plt, pandas as pd\n" + code})
		if len(results) != 1 {
			t.Fatalf("%s gives %d results: %s", code, len(results), summary)
		}
		return results[0]
	}
	frame := only("pd.DataFrame({'n': [1.5, None], 'day': pd.to_datetime(['2024-01-02', None]), 3: ['a', 'b']})")
	rig.Equal(t, "the data", string(frame.Data), `{"n": [1.5, null], "day": ["2024-01-02T00:00:00", null], "3": ["a", "b"]}`)
	expectIn(i.h, frame.HTML, "<table")
	rig.Equal(t, "the JSON", string(only("{'a': [1, None]}").JSON), `{"a": [1, null]}`)
	rig.Equal(t, "the JSON of a large array", len(only("import numpy; {'a': [numpy.zeros((1001, 1000))]}").JSON), 0)
	rig.Equal(t, "the data of large cells", len(only("pd.DataFrame({'a': [[0] * 1001] * 1000})").Data), 0)
	picture, err := png.Decode(bytes.NewReader(only("from PIL import Image; Image.new('RGB', (7, 5)).show()").PNG))
	rig.Must(t, err)
	rig.Equal(t, "the size", picture.Bounds().Max.String(), "(7,5)")

	for code, wants := range map[string][]string{
		"plt.plot(['a', 'b'], [1, 2], label='l'); plt.axhline(1); plt.ylabel('Mass (kg)')": {`"type": "line"`, `[{"label": "l", "points": [["a", 1.0], ["b", 2.0]]}]`, `"y_unit": "kg"`},
		"plt.scatter([1, 2], [3, float('nan')])":                                           {`"type": "scatter"`, `"points": [[1.0, 3.0]]`},
		"pd.DataFrame({'p': [1, 2], 'q': [3, 4]}, ['a', 'b']).plot.barh()":                 {`"type": "bar"`, `{"label": "b", "group": "q", "value": 4.0}`},
		"pd.Series([1, 2], pd.date_range('2024-01-01', periods=2)).plot()":                 {`"x_scale": "datetime"`, `["2024-01-02T00:00:00", 2.0]`},
		"plt.pie([3, 1], labels=['a', 'b'])":                                               {`"type": "pie"`, `{"label": "b", "angle": 90.0, "radius": 1.0}`},
		"plt.boxplot([[1, 2, 3, 4, 50]], tick_labels=['a'])":                               {`{"label": "a", "min": 1.0, "first_quartile": 2.0, "median": 3.0, "third_quartile": 4.0, "max": 4.0, "outliers": [50.0]}`},
		"_, (a, b) = plt.subplots(2); a.bar([2020], [5]); b.imshow([[1]])":                 {`"type": "superchart"`, `"label": "2020"`, `"type": "unknown"`},
	} {
		figure := only(code + "\nplt.show()")
		_, err := png.Decode(bytes.NewReader(figure.PNG))
		rig.Must(t, err)
		for _, want := range wants {
			expectIn(i.h, string(figure.Chart), want)
		}
	}
}

func TestTheInterpretersContextsAndInterrupts(t *testing.T) {
	rig.Long(t)
	i := newInterpreter(rig.New(t), "a")
	var made struct{ ID string }
	rig.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(i.answer("POST", "/contexts", map[string]string{"cwd": "new dir"}), "200 ")), &made))
	expectIn(i.h, i.answer("GET", "/contexts", nil), made.ID)
	i.expect(cell{Code: "import os; x = 1; os.getcwd()", Context: made.ID}, "result /home/user/new dir")
	i.expect(cell{Code: "x"}, "error NameError: name 'x' is not defined")

	// Output arrives while the code runs.
	until, hangUp := i.follow(cell{Code: "import time; print('on', flush=True); time.sleep(1000)", Context: made.ID})
	until("stdout")
	rig.Equal(t, "the interrupt", i.answer("POST", "/contexts/"+made.ID+"/interrupt", nil), "200 ")
	rig.Equal(t, "the error", until("error")[0].Name, "KeyboardInterrupt")
	rig.Must(t, hangUp())
	rig.Equal(t, "the restart", i.answer("POST", "/contexts/"+made.ID+"/restart", nil), "200 ")
	i.expect(cell{Code: "'x' in dir()", Context: made.ID}, "result False")
	rig.Equal(t, "the removal", i.answer("DELETE", "/contexts/"+made.ID, nil), "200 ")
	expectIn(i.h, i.answer("POST", "/execute", cell{Context: made.ID}), "404 there is no context")

	abandon := func(c cell) {
		until, hangUp := i.follow(c)
		until("stdout")
		rig.Must(t, hangUp())
	}
	abandon(cell{Code: "import time; x = 2; print('on', flush=True); time.sleep(1000)"})
	i.expect(cell{Code: "x"}, "result 2")
	abandon(cell{Code: "x=2; echo on; sleep 1000", Language: "bash"})
	i.expect(cell{Code: "echo $x", Language: "bash"}, "stdout 2")
	abandon(cell{Code: "console.log('on'); await new Promise(r => setTimeout(r, 500)); for (;;);", Language: "js"})
	expectIn(i.h, i.says(cell{Code: "6 * 7", Language: "js"}), "after it was interrupted; result 42")
	abandon(cell{Code: "import os\ntry: print('on', flush=True); time.sleep(1000)\nfinally: os._exit(1)"})
	i.expect(cell{Code: "import time"}, "stderr sbx: this context has lost its variables, because its kernel had ended")
	abandon(cell{Code: "import signal; signal.signal(2, signal.SIG_IGN); print('on', flush=True); time.sleep(1000)"})
	i.expect(cell{Code: "1"}, "stderr sbx: this context has lost its variables, because earlier code went on after it was interrupted; result 1")

	expectIn(i.h, i.says(cell{Code: "import os; os._exit(1)"}), "error KernelDied")
	i.expect(cell{Code: "1"}, "result 1")
	i.h.Sh("a", `sudo kill -KILL "$(pgrep -f '^/opt/venv/bin/python /opt/interpreter/server.py')"`)
	i.h.Sh("a", "curl --silent --fail --noproxy '*' --retry 100 --retry-all-errors --retry-delay 1 127.0.0.1:49999/health")
	i.expect(cell{Code: "1"}, "result 1")
}

func TestTheInterpreterKeepsNoOutputBetweenExecutions(t *testing.T) {
	rig.Long(t)
	i := newInterpreter(rig.New(t), "a")
	i.says(cell{Code: `import threading, time
def chatter():
    for _ in range(300): print('x' * 1_000_000, flush=True); time.sleep(0.02)
    open('done', 'w').close()
threading.Timer(1, chatter).start()`})
	i.h.Sh("a", `until [ -e done ]; do sleep 0.2; done
kilobytes=$(ps -o rss= -p "$(pgrep -f '^/opt/venv/bin/python /opt/interpreter/server.py')"); echo "$kilobytes" >&2; [ "$kilobytes" -lt 250000 ]`)
}

func TestTheInterpreterAcrossPausesAndForks(t *testing.T) {
	rig.Long(t)
	h := rig.New(t)
	a, b, twin := newInterpreter(h, "a"), newInterpreter(h, "b"), interpreter{h, "twin"}
	for _, c := range []cell{{Code: "import random; random.random()"}, {Code: "import numpy; numpy.random.rand()"}, {Code: "Math.random()", Language: "js"}} {
		if got := a.says(c); got == b.says(c) {
			t.Errorf("%s gives %s in two workspaces", c.Code, got)
		}
	}
	languages := map[string]struct{ set, add string }{
		"python": {"n = 1", "n += 1; print(n)"}, "js": {"var n = 1", "console.log(++n)"}, "bash": {"n=1", "echo $((++n))"},
	}
	for language, code := range languages {
		a.expect(cell{Code: code.set, Language: language}, "")
	}
	h.Sbx("pause", "a")
	h.Sbx("fork", "a", "twin")
	for language, code := range languages {
		a.expect(cell{Code: code.add, Language: language}, "stdout 2")
		a.expect(cell{Code: code.add, Language: language}, "stdout 3")
		twin.expect(cell{Code: code.add, Language: language}, "stdout 2")
	}
	h.Sbx("stop", "a")
	h.Sh("a", "curl --silent --fail --noproxy '*' --retry 100 --retry-all-errors --retry-delay 1 127.0.0.1:49999/health")
	a.expect(cell{Code: "'n' in dir()"}, "result False")
}
