package kernelprobe

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// An observation says what a kernel did, in words that do not depend on the machine or the user.
type observation = func() string

// observeAll prints a JSON object with the outcome of each observation.
func observeAll() {
	all := map[string]observation{}
	for _, more := range []map[string]observation{terminals(), terminalRequests(), jobs(), processFiles(), namespaces(), tracing(), sockets(), signals(), heaps()} {
		maps.Copy(all, more)
	}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(8)
	outcomes := map[string]string{}
	for name, observe := range all {
		group.Go(func() error {
			outcome := make(chan string, 1)
			go func() {
				runtime.LockOSThread()
				defer func() {
					if failure := recover(); failure != nil {
						outcome <- fmt.Sprint(Broken, failure)
					}
				}()
				outcome <- observe()
			}()
			text := Broken + "it never ended"
			select {
			case text = <-outcome:
			case <-time.After(time.Minute):
			}
			mu.Lock()
			defer mu.Unlock()
			outcomes[name] = text
			return nil
		})
	}
	check(group.Wait())
	check(json.NewEncoder(os.Stdout).Encode(outcomes))
}

// Broken begins the outcome of an observation that could not be made.
const Broken = "broken: "

// say joins what was seen, with errors by their names.
func say(seen ...any) string {
	words := make([]string, len(seen))
	for i, value := range seen {
		var errno unix.Errno
		if err, _ := value.(error); errors.As(err, &errno) {
			value = unix.ErrnoName(errno)
		} else if value == nil {
			value = "ok"
		}
		words[i] = fmt.Sprint(value)
	}
	return strings.Join(words, " ")
}

// shell observes what a script prints, and how it ends.
func shell(script string) observation {
	return func() string {
		cmd := exec.Command("bash", "-ec", script)
		cmd.Dir, cmd.Env = must(os.MkdirTemp("", "probe")), []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C"}
		defer os.RemoveAll(cmd.Dir)
		out, err := cmd.CombinedOutput()
		return say(strings.Join(strings.Fields(string(out)), " "), err)
	}
}

// eventually waits for what another process or the kernel's own threads are about to do.
func eventually(happened func() bool) {
	for giveUp := time.Now().Add(30 * time.Second); !happened(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(giveUp) {
			panic("what it waited for never happened")
		}
	}
}

// events gives what poll reports now.
func events(fd int) string {
	polled := poll(fd, unix.POLLIN|unix.POLLPRI|unix.POLLOUT, 0)
	return fmt.Sprintf("asked=%#x,polled=%#x", polled.Events, polled.Revents)
}

func read(fd, limit int) string {
	buffer := make([]byte, limit)
	n, err := unix.Read(fd, buffer)
	if err != nil {
		return say(err)
	}
	return fmt.Sprintf("%q", buffer[:n])
}

// readUntil waits for text to arrive.
func readUntil(fd int, text string) string {
	var got []byte
	for !strings.HasSuffix(string(got), text) {
		next := readFull(fd, make([]byte, 1))
		if got = append(got, next...); len(next) == 0 {
			panic(fmt.Sprintf("got %q, and not %q", got, text))
		}
	}
	return fmt.Sprintf("%q", got)
}

func write(fd int, text string) error {
	_, err := unix.Write(fd, []byte(text))
	return err
}
