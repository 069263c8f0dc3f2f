package portforward

import (
	"fmt"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// newSet answers each connection with the guest's port.
func newSet(t *testing.T) *Set {
	s := NewSet(func(local *net.TCPConn, port int) { fmt.Fprint(local, port) })
	t.Cleanup(s.Close)
	return s
}

func answer(address string) string {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return "refused"
	}
	defer conn.Close()
	text, _ := io.ReadAll(conn)
	return string(text)
}

func occupy(t *testing.T, address string) (net.Listener, int) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		t.Skip("NOT TESTED: ", err)
	}
	t.Cleanup(func() { l.Close() })
	return l, l.Addr().(*net.TCPAddr).Port
}

func add(t *testing.T, s *Set, req api.ForwardRequest) []api.Forward {
	t.Helper()
	added, err := s.Add(req)
	if err != nil {
		t.Fatal(err)
	}
	return added
}

func listening(ports ...int) (all []api.Listener) {
	for _, port := range ports {
		all = append(all, api.Listener{Port: port, Address: "0.0.0.0"}, api.Listener{Port: port, Address: "::"})
	}
	return all
}

func expectPorts(t *testing.T, s *Set, want ...int) {
	t.Helper()
	var got []int
	for _, f := range s.List() {
		if got = append(got, f.Port); f.Port != 0 && answer(f.Address) != fmt.Sprint(f.Port) {
			t.Errorf("%+v does not lead to its port", f)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the ports are %v, want %v", got, want)
	}
}

func TestARequestIsMetWholeOrNotAtAll(t *testing.T) {
	s := newSet(t)
	first := add(t, s, api.ForwardRequest{Ports: []api.PortPair{{Port: 80}}})
	_, taken := occupy(t, "127.0.0.1:0")
	for _, req := range []api.ForwardRequest{
		{Ports: []api.PortPair{{Port: 81}, {LocalPort: taken, Port: 82}}, Auto: true},
		{Ports: []api.PortPair{{Port: 81}, {Port: 65536}}},
		{Ports: []api.PortPair{{LocalPort: -1, Port: 81}}},
		{Ports: []api.PortPair{{Port: 81}}, Bind: "example"},
		{Ports: slices.Repeat([]api.PortPair{{Port: 81}}, MaxAsked)},
	} {
		if _, err := s.Add(req); err == nil || problem.From(err).Hint == "" {
			t.Errorf("%.80v gave %v", fmt.Sprint(req), err)
		}
		expectPorts(t, s, 80)
	}
	if again := add(t, s, api.ForwardRequest{Ports: []api.PortPair{{Port: 80}}}); !slices.Equal(again, first) {
		t.Errorf("asking again gave %v, want %v", again, first)
	}
}

func TestEnding(t *testing.T) {
	s := newSet(t)
	added := add(t, s, api.ForwardRequest{Ports: []api.PortPair{{Port: 80}, {Port: 81}, {Port: 82}}, Auto: true})
	s.Follow(listening(40001, 40002), time.Now())
	if _, err := s.End(api.EndForwardsRequest{Ports: []api.PortPair{{Port: 80}, {LocalPort: 1, Port: 81}}}); !problem.Is(err, problem.NotFound) {
		t.Errorf("ending what is not there gave %v", err)
	}
	for _, step := range []struct {
		req   api.EndForwardsRequest
		ended int
		left  []int
	}{
		{api.EndForwardsRequest{Ports: []api.PortPair{{Port: 80}, {Port: added[1].LocalPort}}}, 2, []int{82, 40001, 40002}},
		{api.EndForwardsRequest{Ports: []api.PortPair{{Port: 40001}}}, 1, []int{82, 40002}},
		{api.EndForwardsRequest{Auto: true}, 1, []int{82}},
		{api.EndForwardsRequest{}, 1, nil},
	} {
		if ended, err := s.End(step.req); err != nil || len(ended) != step.ended {
			t.Fatalf("%+v ended %v: %v", step.req, ended, err)
		}
		s.Follow(listening(40001, 40002), time.Now())
		expectPorts(t, s, step.left...)
	}
	if !s.Plan().Empty() || answer(added[0].Address) != "refused" {
		t.Errorf("something is left: %+v", s.Plan())
	}
}

func TestAStoredForwardWaitsForItsPort(t *testing.T) {
	other, port := occupy(t, "127.0.0.1:0")
	s, plan := newSet(t), Plan{Routes: []Route{{Bind: localhost, LocalPort: port, Port: 80}}}
	s.Restore(plan)
	if got := s.List()[0].Problem; !strings.Contains(got, "in use") || !reflect.DeepEqual(s.Plan(), plan) {
		t.Fatalf("the problem is %q, and the plan %+v", got, s.Plan())
	}
	other.Close()
	s.Retry()
	expectPorts(t, s, 80)
}

func TestFollowing(t *testing.T) {
	s, now := newSet(t), time.Now()
	add(t, s, api.ForwardRequest{Auto: true})
	expectPorts(t, s, 0)
	if !s.Follow(append(listening(40001), api.Listener{Port: 40002, Address: "10.0.2.15"}), now) {
		t.Error("a new port is no change")
	}
	expectPorts(t, s, 40001)
	// A server that restarts.
	if s.Follow(nil, now.Add(time.Hour)) || s.Follow(listening(40001), now.Add(time.Hour+Step)) || s.Follow(nil, now.Add(2*time.Hour)) {
		t.Error("the forward did not linger")
	}
	s.Follow(nil, now.Add(2*time.Hour+linger))
	expectPorts(t, s, 0)

	var flood []int
	for port := range 2 * maxFollowed {
		flood = append(flood, 41000+port)
	}
	s.Follow(listening(flood...), now)
	expectPorts(t, s, flood[:maxFollowed]...)
}

func TestAForwardThatIsAskedForReplacesOneThatWasFound(t *testing.T) {
	s := newSet(t)
	add(t, s, api.ForwardRequest{Auto: true})
	s.Follow(listening(40001), time.Now())
	found := s.List()[0]
	_, taken := occupy(t, "127.0.0.1:0")
	if _, err := s.Add(api.ForwardRequest{Ports: []api.PortPair{{LocalPort: taken, Port: 40001}}}); err == nil {
		t.Error("a port that is taken was forwarded")
	}
	expectPorts(t, s, 40001)
	add(t, s, api.ForwardRequest{Ports: []api.PortPair{{LocalPort: found.LocalPort, Port: 40001}}, Bind: "127.0.0.1"})
	s.Follow(listening(40001), time.Now())
	expectPorts(t, s, 0, 40001)
}

func TestAGuestGetsNoPortThatIsTakenOrPrivileged(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		_, taken := occupy(t, address)
		s := newSet(t)
		add(t, s, api.ForwardRequest{Auto: true})
		s.Follow(listening(443, taken), time.Now())
		expectPorts(t, s, 443, taken)
		if list := s.List(); list[0].LocalPort < firstUnprivileged || list[1].LocalPort == taken {
			t.Errorf("with %s taken: %+v", address, list)
		}
	}
	if got := fmt.Sprint(localPortsFor(80), localPortsFor(45173)); got != "[8080 18080 28080 38080 48080 58080 0] [45173 55173 65173 0]" {
		t.Errorf("the choices are %s", got)
	}
}
