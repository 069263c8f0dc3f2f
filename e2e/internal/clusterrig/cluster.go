package clusterrig

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testcache"
)

// A Cluster is a release of the chart, as one test sees it. All clusters have one API server
// and one store, so their tests must not run in parallel.
type Cluster struct {
	*release
	T              testing.TB
	Routers, Nodes []*Pod
	API, S3        *Pod
}

var shared *release

// Shared gives the cluster that tests have in common: two routers and three nodes, unless $SBX_TEST_ROUTERS or
// $SBX_TEST_NODES say otherwise. When the test ends, its faults are undone and the operator's workspaces removed.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	if s := needSite(t); shared == nil {
		r, err := s.install(Options{Routers: count(t, "SBX_TEST_ROUTERS", "2"), Nodes: count(t, "SBX_TEST_NODES", "3")})
		rig.Must(t, err)
		shared = r
	}
	c := shared.in(t)
	if len(c.Routers) > 0 {
		h := c.Host()
		t.Cleanup(func() {
			c.Mend()
			for name := range strings.FieldsSeq(h.Try("ls", "-q").Stdout) {
				h.Try("rm", "--force", name)
			}
		})
	}
	return c
}

// Start gives a test a cluster of its own.
func Start(t testing.TB, o Options) *Cluster {
	t.Helper()
	r, err := needSite(t).install(o)
	if r != nil {
		t.Cleanup(r.close)
	}
	rig.Must(t, err)
	return r.in(t)
}

func needSite(t testing.TB) *site {
	t.Helper()
	testcache.Dir(t)
	if absent != nil {
		t.Skipf("NOT TESTED: %v", absent)
	} else if os.Getenv(dirVariable) == "" {
		t.Fatal("the package's TestMain must be clusterrig.Main")
	}
	s, err := theSite()
	rig.Must(t, err)
	return s
}

func count(t testing.TB, variable, usual string) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv(variable), usual))
	rig.Must(t, err)
	return n
}

func (r *release) in(t testing.TB) *Cluster {
	c := &Cluster{release: r, T: t, API: &Pod{r.api, t}, S3: &Pod{r.s3, t}}
	for _, p := range r.routers {
		c.Routers = append(c.Routers, &Pod{p, t})
	}
	for _, p := range r.nodes {
		c.Nodes = append(c.Nodes, &Pod{p, t})
	}
	seen, apiStarted := map[*Pod]int{}, r.api.started
	for _, p := range slices.Concat(c.Routers, c.Nodes) {
		seen[p] = len(p.Log())
	}
	// A test that times out runs no clean-up, and the logs go with the rig.
	if timed, is := t.(*testing.T); is {
		if deadline, has := timed.Deadline(); has {
			lastWords := time.AfterFunc(time.Until(deadline)-2*time.Second, func() {
				for p := range seen {
					fmt.Fprintf(os.Stderr, "log of %s:\n%s", p.Name, tail(p.Log()))
				}
			})
			t.Cleanup(func() { lastWords.Stop() })
		}
	}
	t.Cleanup(func() {
		for _, p := range slices.Concat(c.Routers, c.Nodes) {
			// An API server that is starting refuses all, until it has read the roles.
			c.report(p, p.Log()[seen[p]:], !r.uninstalled && r.api.started.Equal(apiStarted))
		}
		if r == shared {
			c.Mend()
		} else {
			rig.Must(t, start(r.api, r.s3))
		}
	})
	return c
}

func (c *Cluster) report(p *Pod, log string, hadRights bool) {
	if strings.Contains(log, "DATA RACE") || strings.Contains(log, "\npanic: ") || hadRights && strings.Contains(log, " is forbidden: ") {
		c.T.Errorf("%s raced, panicked or lacks a right:\n%s", p.Name, failures(log))
	} else if c.T.Failed() {
		daemon, _ := os.ReadFile(filepath.Join(p.Home, "daemon.log"))
		c.T.Logf("log of %s:\n%s%s", p.Name, tail(failures(log)), tail(failures(string(daemon))))
	}
}

func failures(log string) string {
	return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(log)), func(line string) bool { return strings.HasSuffix(line, "error=<nil>\n") }), "")
}

// Mend heals every cut, and starts whatever does not run.
func (c *Cluster) Mend() {
	c.T.Helper()
	rig.Must(c.T, c.mend())
}

// Cut silently drops all packets between p and each of the others, until heal is called or the test ends.
func (c *Cluster) Cut(p *Pod, others ...*Pod) (heal func()) {
	c.T.Helper()
	var pairs [][2]*port
	for _, other := range others {
		if other.pod != p.pod {
			pairs = append(pairs, [2]*port{p.port, other.port}, [2]*port{other.port, p.port})
		}
	}
	for _, pair := range pairs {
		c.cuts[pair]++
		rig.Must(c.T, pair[0].drop(pair[1], true))
	}
	heal = sync.OnceFunc(func() {
		for _, pair := range pairs {
			if c.cuts[pair] == 1 {
				rig.Must(c.T, pair[0].drop(pair[1], false))
			}
			if c.cuts[pair]--; c.cuts[pair] <= 0 {
				delete(c.cuts, pair)
			}
		}
	})
	c.T.Cleanup(heal)
	return heal
}

// Isolate cuts p off from every other pod. The test itself still reaches it.
func (c *Cluster) Isolate(p *Pod) (heal func()) {
	c.T.Helper()
	return c.Cut(p, slices.Concat(c.Routers, c.Nodes, []*Pod{c.API, c.S3})...)
}
