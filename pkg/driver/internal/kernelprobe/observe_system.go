package kernelprobe

import (
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func shellScripts(topic string, scripts map[string]string) map[string]observation {
	all := map[string]observation{}
	for name, script := range scripts {
		all[topic+": "+name] = shell(script)
	}
	return all
}

// processFiles reads /proc through the programs of procps, and as psutil does.
func processFiles() map[string]observation {
	const child = `nice -n 19 sleep 61 </dev/null >/dev/null 2>&1 & p=$!; trap 'kill -KILL $p; wait 2>/dev/null' EXIT
		until [[ $(ps -o comm=,s= $p) == sleep*S ]]; do sleep 0.02; done; `
	const has = `has() { f=$1; shift; for key; do grep -q "^$key\b" $f || echo no $key; done; }; `
	return shellScripts("proc", map[string]string{
		"ps":            child + `ps -o comm=,args=,s=,ni=,nlwp=,time= $p; test $(ps -o ppid= $p) = $$; test $(ps -o uid= $p) = $UID; test $(ps -o rss= $p) -gt 100`,
		"ages":          child + `test $(ps -o etimes= $p) -lt 60; test $(($(date +%s) - $(date -d "$(ps -o lstart= $p)" +%s))) -lt 60`,
		"states":        child + `kill -STOP $p; until test $(ps -o s= $p) = T; do sleep 0.02; done; (sleep 0 & exec sleep 60) >&- 2>&- & until test "$(ps -o s= --ppid $!)" = Z; do sleep 0.02; done; kill $!`,
		"signals":       `trap : USR1; trap '' USR2; echo $((0x$(ps -o caught= $$ | tr -d ' ') >> 9 & 1)) $((0x$(ps -o ignored= $$ | tr -d ' ') >> 11 & 1))`,
		"time used":     `until test $(awk '{ print $14 + $15 }' /proc/$$/stat) -ge 5; do for ((i = 0; i < 9999; i++)); do :; done; done`,
		"top":           child + `top -bn1 -p $p | awk 'NR == 2 { print $2 } NR == 3 { print substr($1, 1, 8) } NR == 4 { sub(/.*: */, ""); print ($1 > 0) } END { print $4, $8, $12 }'`,
		"pgrep":         child + `test $(pgrep -P $$ -xf 'sleep 61') = $p; test "$(pwdx $p)" = "$p: $PWD"; pmap $p | grep -c total`,
		"free":          `free -k | awk '/Mem/ { print NF, ($2 > $3), ($3 > 0), ($7 > 0) }'`,
		"vmstat":        `vmstat | awk 'END { print ($4 > 0) }'`,
		"uptime":        `awk '{ print NF, ($1 > 0), ($2 > 0) }' /proc/uptime; uptime | grep -c 'load average'`,
		"load":          `until awk '{ exit $1 == 0 }' /proc/loadavg; do for ((i = 0; i < 99999; i++)); do :; done; done`,
		"fields":        `wc -w </proc/$$/stat; wc -w </proc/$$/statm; grep '^cpu ' /proc/stat | wc -w; wc -w </proc/loadavg; head -1 /proc/swaps`,
		"system files":  has + `cd /proc; ls diskstats partitions cpuinfo filesystems net/{dev,tcp,udp,unix}; has vmstat pswpin pswpout; has stat btime ctxt intr softirq; has meminfo MemTotal MemFree MemAvailable Buffers Cached Active Inactive Shmem SwapTotal SwapFree`,
		"process files": has + `cd /proc/$$; ls -d cmdline comm cwd environ exe fd fdinfo limits maps mountinfo smaps task; has status Name State PPid Uid Gid Threads VmRSS VmHWM SigCgt voluntary_ctxt_switches nonvoluntary_ctxt_switches`,
		"open files":    `echo text >file; exec 7<file; read -n2 <&7; grep pos /proc/$$/fdinfo/7; rm file; readlink /proc/$$/fd/7 | sed 's,.*/,,'; cat /proc/$$/fd/7`,
		"page faults":   `awk '{ print ($10 > 0) }' /proc/$$/stat`,
		"rarer files":   has + `cd /proc/$$; for f in smaps_rollup wchan; do test -e $f || echo no $f; done; has status NSpid Umask Cpus_allowed`,
	})
}

func namespaces() map[string]observation {
	const addresses = `ip -o link | grep -w lo | grep -o '<.*>'; ip -o -4 addr | awk '{ print $2, $4 }'`
	inside := func(flags, script string) string {
		return "unshare -r " + flags + " bash -es <<'END'\n" + script + "\nEND"
	}
	return shellScripts("namespaces", map[string]string{
		"user":     inside("", `id -u; id -g; awk '{ print $1, $3 }' /proc/self/uid_map; cat /proc/self/setgroups; touch file; stat -c %u file; chown 1 file 2>&- || echo refused`),
		"nested":   inside("", `unshare -U id -u; unshare -r id -u`),
		"hostname": inside("-u", `hostname inner; hostname`) + "\n" + `test $(hostname) != inner`,
		"process":  inside("-pf --mount-proc", `echo $$ $PPID; ps -e -o pid=,comm=; kill -KILL $$; kill -TERM $$; echo alive; ls /proc/loadavg /proc/vmstat`),
		"mount":    "mkdir dir\n" + inside("-m", `mount -t tmpfs none dir; touch dir/file; mkdir view; mount --bind -o ro dir view; ls view; touch view/new 2>&- || echo refused`) + "\nls dir",
		"root":     inside("-m", `mount -t tmpfs none $PWD; cd $PWD; mkdir old usr; mount --rbind /usr usr; ln -s usr/{bin,lib,lib64} .; pivot_root . old; /usr/bin/ls /`),
		"terminals": inside("-m", `mount -t devpts -o newinstance,ptmxmode=666 none /dev/pts; exec 7<>/dev/pts/ptmx 8<>/dev/pts/ptmx; ls /dev/pts
			exec 7>&-; ls /dev/pts; exec 7<>/dev/pts/ptmx; stat -c '%n %a' /dev/pts/*`),
		"network":     inside("-n", addresses+"; ip link set lo up; "+addresses),
		"ipc":         inside("-i", `id=$(ipcmk -S 1 | tr -dc 0-9); unshare -i ipcrm -s $id 2>&- || echo hidden; ipcrm -s $id`),
		"listing ipc": inside("-i", `ipcmk -Q -S 1 -M 9 >/dev/null; for kind in q s m; do ipcs -$kind 2>&- | awk '/^0x/ { n++ } END { print n + 0 }'; done`),
		"entering": inside("", `unshare -u sh -c 'hostname other; touch ready; exec sleep 60' & until test -e ready; do sleep 0.02; done
			nsenter -u -t $! hostname; test $(readlink /proc/$!/ns/uts) != $(readlink /proc/self/ns/uts); kill $!`),
		"time": inside("-T", "echo inside"),
	})
}

func sockets() map[string]observation {
	const limit = 100 * time.Millisecond
	full := func(option int, then func(reader int)) observation {
		return func() string {
			reader, writer := socketPair(unix.SOCK_STREAM)
			setTimeout(writer, option, limit)
			defer time.AfterFunc(3*limit, func() { then(reader) }).Stop()
			n, err := unix.Write(writer, pattern())
			return say(n == transferBytes, err)
		}
	}
	return map[string]observation{
		"sockets: a write keeps the timeout for sending":     full(unix.SO_SNDTIMEO, func(int) {}),
		"sockets: a write ignores the timeout for receiving": full(unix.SO_RCVTIMEO, func(reader int) { readFull(reader, make([]byte, transferBytes)) }),
		"sockets: accept keeps its timeout": func() string {
			listener, _ := listenTCP()
			setTimeout(listener, unix.SO_RCVTIMEO, limit)
			_, _, err := unix.Accept(listener)
			return say(err)
		},
		"sockets: a write that nobody will read": func() string {
			reader, writer := socketPair(unix.SOCK_STREAM)
			check(unix.Shutdown(reader, unix.SHUT_RD))
			return pty{replica: writer}.start("exec yes", syscall.SysProcAttr{}).next()
		},
		"sockets: a handler with SA_RESTART": func() string {
			reader, writer := socketPair(unix.SOCK_STREAM)
			thread := unix.Gettid()
			go func() {
				for range 10 {
					time.Sleep(10 * time.Millisecond)
					check(unix.Tgkill(os.Getpid(), thread, unix.SIGURG))
				}
				put(writer)()
			}()
			n, _, err := unix.Recvfrom(reader, make([]byte, 9), 0)
			return say(n, err)
		},
	}
}

func signals() map[string]observation {
	return map[string]observation{
		"signals: a new mask for a signalfd": func() string {
			fd := must(unix.Signalfd(-1, new(unix.Sigset_t), unix.SFD_CLOEXEC))
			return say(must(unix.Signalfd(fd, new(unix.Sigset_t), 0)) == fd)
		},
		"signals: no wake of a futex is lost to one": func() string {
			const rounds = 300
			word, thread := new(uint32), unix.Gettid()
			var sent, returned atomic.Int32
			go func() {
				for returned.Load() < rounds {
					check(unix.Tgkill(os.Getpid(), thread, unix.SIGURG))
					sent.Add(int32(must(call(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, 1))))
				}
				returned.Add(1)
			}()
			for ; returned.Load() < rounds; returned.Add(1) {
				must(call(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait))
			}
			eventually(func() bool { return returned.Load() > rounds })
			return say(sent.Load())
		},
	}
}
