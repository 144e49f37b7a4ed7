package loop_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/internal/nodepatch"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/plantest"
)

// script steps a loop by hand. Whole histories are played in package history.
type script struct {
	*plantest.World
	core *loop.Loop
	now  time.Time
	out  loop.Output
}

func newScript(tables ...string) *script {
	w := plantest.New(tables...)
	w.Policy.RemovalDelay = 0
	settings := loop.Settings{Cluster: w.Cluster, Policy: w.Policy, Period: time.Hour, HoldNodes: true}
	return &script{World: w, core: loop.New(settings, logr.Discard()), now: time.Unix(100, 0)}
}

// after steps the loop, and returns its requests in a few words.
func (s *script) after(d time.Duration, inputs ...loop.Input) string {
	s.now = s.now.Add(d)
	s.out = s.core.Step(s.now, inputs...)
	var requests []string
	add := func(wanted bool, request string) {
		if wanted {
			requests = append(requests, request)
		}
	}
	add(s.out.ListNodes, "Nodes")
	add(len(s.out.ReadInstances) > 0, "instances")
	add(s.out.ReadTables, "tables")
	add(len(s.out.ListPods) > 0, "pods "+strings.Join(s.out.ListPods, " "))
	for _, write := range s.out.Writes {
		add(true, fmt.Sprint(write.Action, " ", write.Change.Table))
	}
	for _, patch := range s.out.Patches {
		add(true, "patch "+patch.Name)
	}
	return strings.Join(requests, ", ")
}

func (s *script) nodes() (inputs []loop.Input) {
	for _, node := range s.Nodes {
		seen := loop.NodeSeen{Node: node}
		if node.InService {
			seen.Marks = nodepatch.Marks{Network: nodepatch.RouteCreated, Routes: nodepatch.Ready}
		}
		inputs = append(inputs, seen)
	}
	return append(inputs, ranges())
}

func ranges(findings ...plan.Finding) loop.Input {
	return loop.Ranges{Findings: findings, Apply: func(*plan.Node) {}}
}

func (s *script) tables() loop.Input { return loop.TablesRead{Tables: s.Tables} }

func (s *script) instances(names ...string) loop.Input {
	var lookup vpc.Lookup
	for _, name := range names {
		lookup.Instances = append(lookup.Instances, s.Instances["i-"+name])
	}
	return loop.InstancesRead{Lookup: lookup}
}

func TestWhatANewNodeCosts(t *testing.T) {
	s := newScript("a", "b")
	s.Add("n", "a")
	require.Empty(t, s.after(0, s.nodes()[0]), "nothing before the Nodes have synced")
	require.Equal(t, "instances, tables", s.after(0, ranges()))
	require.Equal(t, "CreateRoute a, CreateRoute b", s.after(50*time.Millisecond, s.tables(), s.instances("n")))
	require.Equal(t, "patch n", s.after(150*time.Millisecond, loop.Written{Write: s.out.Writes[0]}, loop.Written{Write: s.out.Writes[1]}))
	require.Equal(t, []time.Duration{200 * time.Millisecond}, s.out.Routed)
	require.Equal(t, []time.Duration{200 * time.Millisecond}, s.out.Ready)
}

func TestNodeIsNotToldByAnOldReadingOfItsInstance(t *testing.T) {
	s := newScript("a")
	s.Add("n", "a")
	s.after(0, s.nodes()...)
	require.Equal(t, "CreateRoute a", s.after(0, s.tables(), s.instances("n")))
	require.Equal(t, "instances, patch n", s.after(11*time.Second, loop.Written{Write: s.out.Writes[0]}))
	require.Equal(t, nodepatch.Joining, s.out.Patches[0].Routes)
	marked := loop.NodeSeen{Node: s.Nodes[0], Marks: s.out.Patches[0].Apply(nodepatch.Marks{})}
	s.after(0, loop.NodePatched{Request: s.out.Patches[0]}, marked, s.instances("n"))
	require.Equal(t, nodepatch.Ready, s.out.Patches[0].Routes)
}

const slow = 3 * time.Second

// listingPods returns a loop that has just asked, once more, for the pods of a Node that has given up a range.
func listingPods(t *testing.T) *script {
	t.Helper()
	s := newScript("a")
	s.Add("n", "a", "a").InService = true
	s.after(0, s.nodes()...)
	require.Empty(t, s.after(slow, s.tables(), s.instances("n")))

	s.after(time.Hour)
	s.after(0, loop.NodesListed{Nodes: s.Nodes}, s.instances("n"))
	s.Put("a", plan.Route{Destination: netip.MustParsePrefix("100.96.9.0/24"), Origin: plan.Static, Instance: "i-n", Interface: "eni-n"})
	require.Equal(t, "pods n", s.after(slow, s.tables()))
	require.Equal(t, "Nodes", s.after(slow, loop.PodsListed{Node: "n"}))
	require.Equal(t, "instances", s.after(slow, loop.NodesListed{Nodes: s.Nodes}))
	require.Equal(t, "pods n", s.after(slow, s.instances("n")))
	return s
}

func TestDeleteOfAWorkingRouteRestsOnFourReadsInARow(t *testing.T) {
	s := listingPods(t)
	require.Equal(t, "tables", s.after(slow, loop.PodsListed{Node: "n"}))
	require.Equal(t, "DeleteRoute a", s.after(slow, s.tables()))
}

func TestPodThatHasStartedSinceTheFirstListKeepsTheRoute(t *testing.T) {
	s := listingPods(t)
	pods := plan.NodePods{Pods: []plan.Pod{{Name: "default/web", Addresses: []netip.Addr{netip.MustParseAddr("100.96.9.7")}}}}
	require.Empty(t, s.after(slow, loop.PodsListed{Node: "n", Pods: pods}))
	require.Equal(t, plan.RemovalPaused, s.out.Events[0].Reason)
}

func TestListOfPodsThatFailsMeansWait(t *testing.T) {
	s := listingPods(t)
	s.after(slow, loop.PodsListed{Node: "n", Err: context.DeadlineExceeded})
	require.Empty(t, s.out.Writes)
	require.Equal(t, plan.ReadFailed, s.out.Events[0].Reason)
	require.Contains(t, s.after(time.Second), "pods n")
}

// The last read still shows the route, which the delete may take away at any moment.
func TestNodeThatGetsARangeBackDuringItsRoutesDeleteIsNotReady(t *testing.T) {
	for answer, then := range map[error]string{nil: "CreateRoute a", context.DeadlineExceeded: ""} {
		s := listingPods(t)
		s.after(slow, loop.PodsListed{Node: "n"})
		require.Equal(t, "DeleteRoute a", s.after(slow, s.tables()))
		removal := s.out.Writes[0]
		again := plan.Node{Name: "n", UID: "second", Instance: "i-n", PodCIDRs: []netip.Prefix{removal.Change.Destination}}
		s.after(time.Second, loop.NodeSeen{Node: again})
		require.Empty(t, s.after(0, s.instances("n")))
		require.Equal(t, then, s.after(0, loop.Written{Write: removal, Err: answer}))
	}
}

func TestFindingIsAnnouncedOnceKeptAliveAndEnded(t *testing.T) {
	s := newScript("a")
	warning, grave := []plan.Finding{{Severity: plan.Warning}}, []plan.Finding{{Severity: plan.Error}}
	for i, step := range []struct {
		after    time.Duration
		findings []plan.Finding
		events   string
	}{
		{0, warning, "warning"}, {29 * time.Minute, warning, ""}, {time.Minute, warning, "warning"},
		{time.Second, nil, ""}, {time.Second, warning, ""}, // It was gone for only a moment.
		{time.Second, grave, "error"}, {time.Second, nil, ""}, {5 * time.Second, nil, "error ended"}, {time.Second, grave, "error"},
	} {
		s.after(step.after, ranges(step.findings...))
		events := ""
		for _, event := range s.out.Events {
			events += string(event.Severity) + map[bool]string{true: " ended"}[event.Ended]
		}
		require.Equal(t, step.events, events, i)
	}
}

func TestOwnAnswersDoNotEachCauseAPlan(t *testing.T) {
	s := newScript("a", "b", "c", "d")
	var names []string
	for n := range 250 {
		names = append(names, s.Add(fmt.Sprint(n), "a").Name)
	}
	s.after(0, s.nodes()...)
	s.after(0, s.tables(), s.instances(names...))

	plans, waiting := 0, s.out.Writes
	for range 100 {
		s.after(5*time.Millisecond, loop.Written{Write: waiting[0]})
		waiting = append(waiting[1:], s.out.Writes...)
		require.GreaterOrEqual(t, len(waiting), 12, "each answer makes way for another write")
		if s.out.Status != nil {
			plans++
		}
	}
	require.InDelta(t, 10, plans, 2)
}

func TestEachDifferenceFromTheCacheIsLookedAtAgainSoon(t *testing.T) {
	s := newScript("a")
	s.after(0, s.nodes()...)
	s.after(0, s.tables())
	passing, missed := *s.Add("passing", "a"), *s.Add("missed", "a")
	for i, list := range []struct {
		after time.Duration
		node  plan.Node
	}{{5 * time.Minute, passing}, {30 * time.Second, missed}, {30 * time.Second, missed}} {
		require.NoError(t, s.out.StepDown, i)
		require.Contains(t, s.after(list.after), "Nodes", i)
		s.after(0, loop.NodesListed{Nodes: []plan.Node{list.node}})
	}
	require.ErrorContains(t, s.out.StepDown, "Node missed")
}

func TestWatchThatDeliversANodeBetweenTwoListsHasNotStopped(t *testing.T) {
	s := newScript("a")
	s.after(0, s.nodes()...)
	s.after(0, s.tables())
	brief := *s.Add("brief", "a")
	require.Contains(t, s.after(5*time.Minute), "Nodes")
	s.after(0, loop.NodesListed{Nodes: []plan.Node{brief}})
	s.after(0, loop.NodeSeen{Node: brief})

	// The Node is deleted while the second list is on its way, so the cache lacks it both times.
	require.Contains(t, s.after(30*time.Second), "Nodes")
	s.after(0, loop.NodeGone{Name: "brief"}, loop.NodesListed{Nodes: []plan.Node{brief}})
	require.NoError(t, s.out.StepDown)
}
