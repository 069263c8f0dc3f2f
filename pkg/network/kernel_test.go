package network

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"sbx/internal/base/link"
)

const (
	guestScript = "SBX_TEST_GUEST_SCRIPT"
	noNamespace = 77
)

func TestMain(m *testing.M) {
	script := os.Getenv(guestScript)
	if script == "" {
		m.Run()
		return
	}
	if err := plugIn(os.NewFile(3, "link")); err != nil {
		fmt.Println(err)
		os.Exit(noNamespace)
	}
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	fmt.Printf("%s", out)
	if err != nil {
		os.Exit(1)
	}
}

// plugIn gives the process's network namespace a tap on the link.
func plugIn(cable *os.File) error {
	tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true}
	if err := netlink.LinkAdd(tap); err != nil {
		return err
	}
	carry := func(dst io.Writer, src io.Reader) {
		for frame := make([]byte, link.MaxFrame); ; {
			n, err := src.Read(frame)
			if err != nil {
				return
			}
			_, _ = dst.Write(frame[:n])
		}
	}
	go carry(cable, tap.Fds[0])
	go carry(tap.Fds[0], cable)
	return errors.Join(
		netlink.LinkSetHardwareAddr(tap, link.GuestMAC),
		netlink.LinkSetMTU(tap, link.MTU),
		netlink.AddrAdd(tap, &netlink.Addr{IPNet: &net.IPNet{IP: link.GuestIP.AsSlice(), Mask: net.CIDRMask(link.Subnet.Bits(), 32)}}),
		netlink.LinkSetUp(tap),
		netlink.RouteAdd(&netlink.Route{Gw: link.GatewayIP.AsSlice()}),
	)
}

// inLinux runs a script in a network namespace whose only way out is cable.
func inLinux(t *testing.T, cable *os.File, script string) string {
	cmd := exec.CommandContext(bounded(t), os.Args[0])
	cmd.Env, cmd.ExtraFiles = []string{guestScript + "=" + script, "PATH=" + os.Getenv("PATH")}, []*os.File{cable}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if exit, ran := errors.AsType[*exec.ExitError](err); err != nil && (!ran || exit.ExitCode() == noNamespace) {
		t.Skipf("NOT TESTED: this host allows no tap in a network namespace: %v %s", err, out)
	} else if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

func TestLinuxAndCurlAsTheGuest(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("NOT TESTED: curl is not installed")
	}
	w := newWorld(t, map[string]string{"all_proxy": "me:s3cr3t#@1@127.0.0.1:8080"})
	w.serveHTTP("127.0.0.1:8080", hostProxy("proxy"))
	w.serveHTTP(server, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}))
	near, far := socketPair(t)
	defer far.Close()
	s, err := start(near, Config{}, w.settings, w.host())
	check(t, err)
	defer s.Close()

	got := inLinux(t, far, `
		seq 2000000 | cksum
		seq 2000000 | curl -sS --data-binary @- http://`+server+` | cksum
		curl -sS -x `+gatewayProxy+` http://outside.test/; echo
		curl -s http://`+hostAddr+` || echo $?`)
	sum, _, _ := strings.Cut(got, "\n")
	if want := sum + "\n" + sum + "\nproxy GET http://outside.test/\n7\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
