package loop_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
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

func newScript(w *plantest.World, change func(*loop.Config)) *script {
	config := loop.Config{Cluster: w.Cluster, Policy: w.Policy, Period: time.Hour, PatchNodes: true, HoldNodes: true, CanListNodes: true}
	config.Policy.RemovalDelay = 0
	change(&config)
	return &script{World: w, core: loop.New(config), now: time.Unix(100, 0)}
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
	add(len(s.out.ReadTable) > 0, "table "+strings.Join(s.out.ReadTable, " "))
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
		object := nodes.Object{Node: node}
		if node.InService {
			object.Marks = nodes.Marks{Network: nodes.RouteCreated, Routes: nodes.Ready}
		}
		inputs = append(inputs, loop.NodeSeen{Object: object})
	}
	return append(inputs, loop.NodesSynced{})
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
	for name, test := range map[string]struct {
		config      func(*loop.Config)
		writes, end string
	}{
		"as a rule":                 {func(*loop.Config) {}, "CreateRoute a, CreateRoute b", "patch n"},
		"with the stock controller": {func(c *loop.Config) { c.PatchNodes = false }, "CreateRoute a, CreateRoute b", ""},
		"in a dry run":              {func(c *loop.Config) { c.DryRun = true }, "", ""},
		"without the lease":         {func(c *loop.Config) { c.NeedsLease = true }, "", ""},
	} {
		s := newScript(plantest.New("a", "b"), test.config)
		s.Add("n", "a")
		require.Empty(t, s.after(0, s.nodes()[0]), "nothing before the Nodes have synced")
		require.Equal(t, "instances, tables", s.after(0, loop.NodesSynced{}), name)
		require.Equal(t, test.writes, s.after(50*time.Millisecond, s.tables(), s.instances("n")), name)
		var answers []loop.Input
		for _, write := range s.out.Writes {
			answers = append(answers, loop.Written{Write: write})
		}
		require.Equal(t, test.end, s.after(150*time.Millisecond, answers...), name)
	}
}

const slow = 3 * time.Second

// readingTable returns a loop that has just sent the last of the reads for removing the route of the Node "leaves".
func readingTable(t *testing.T) *script {
	t.Helper()
	s := newScript(plantest.New("a"), func(*loop.Config) {})
	s.Add("stays", "a", "a").InService = true
	s.Add("leaves", "a", "a").InService = true
	s.after(0, s.nodes()...)
	require.Empty(t, s.after(slow, s.tables(), s.instances("stays", "leaves")))

	require.Equal(t, "instances, tables", s.after(time.Minute, loop.NodeGone{Name: "leaves"}), "the previous leader's writes must show first")
	require.Equal(t, "Nodes", s.after(slow, s.tables(), s.instances("leaves")))
	require.Equal(t, "instances", s.after(slow, loop.NodesListed{Nodes: s.Nodes[:1]}))
	require.Equal(t, "table a", s.after(slow, s.instances("leaves")))
	return s
}

func TestRemovalRestsOnThreeReadsInARow(t *testing.T) {
	s := readingTable(t)
	require.Equal(t, "DeleteRoute a", s.after(slow, loop.TableRead{ID: "a", Table: s.Tables[0]}))
}

func TestFailedReadIsRepeatedThoughNoWriteAsksForIt(t *testing.T) {
	s := readingTable(t)
	// The removal loses its reason, and the table is left with a create, which needs no read.
	joining := nodes.Object{Node: *s.Add("joins", "a")}
	s.after(0, loop.NodeSeen{Object: joining})
	s.after(0, s.instances("joins"))
	s.after(time.Second, s.nodes()[1], loop.TableRead{ID: "a", Err: context.DeadlineExceeded})
	s.after(0, s.instances("leaves"))
	require.Contains(t, s.after(slow), "table a")
	require.Equal(t, plan.ReadFailed, s.out.Status.Findings[0].Reason)
	s.after(time.Second, loop.TableRead{ID: "a", Table: s.Tables[0]})
	require.Empty(t, s.out.Status.Findings)
}

// The last read still shows the Node's route, which the delete may take away at any moment.
func TestNodeThatReturnsDuringItsRoutesRemovalIsNotReady(t *testing.T) {
	for name, test := range map[string]struct {
		answer error
		then   string
	}{
		"the delete succeeds":    {nil, "CreateRoute a"},
		"its outcome is unknown": {context.DeadlineExceeded, ""},
	} {
		s := readingTable(t)
		require.Equal(t, "DeleteRoute a", s.after(slow, loop.TableRead{ID: "a", Table: s.Tables[0]}))
		removal := s.out.Writes[0]
		require.Equal(t, "instances", s.after(time.Second, loop.NodeSeen{Object: nodes.Object{Node: s.Nodes[1]}}), name)
		require.Empty(t, s.after(0, s.instances("leaves")), name)
		require.ErrorContains(t, s.out.Status.Nodes["leaves"].Readiness.Cause, "not settled", name)
		require.Equal(t, test.then, s.after(0, loop.Written{Write: removal, Err: test.answer}), name)
		require.False(t, s.out.Status.Nodes["leaves"].Ready, name)
	}
}

func TestOwnAnswersDoNotEachCauseAPlan(t *testing.T) {
	s := newScript(plantest.New("a", "b", "c", "d"), func(*loop.Config) {})
	var names []string
	for n := range 250 {
		names = append(names, s.Add(fmt.Sprint(n), "a").Name)
	}
	s.after(0, s.nodes()...)
	s.after(0, s.tables(), s.instances(names...))

	plans, waiting := 0, s.out.Writes
	for range 2 {
		s.after(5 * time.Millisecond)
		waiting = append(waiting, s.out.Writes...)
	}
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
	s := newScript(plantest.New("a"), func(*loop.Config) {})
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
	s := newScript(plantest.New("a"), func(*loop.Config) {})
	s.after(0, s.nodes()...)
	s.after(0, s.tables())
	brief := *s.Add("brief", "a")
	require.Contains(t, s.after(5*time.Minute), "Nodes")
	s.after(0, loop.NodesListed{Nodes: []plan.Node{brief}})
	s.after(0, loop.NodeSeen{Object: nodes.Object{Node: brief}})

	// The Node is deleted while the second list is on its way, so the cache lacks it both times.
	require.Contains(t, s.after(30*time.Second), "Nodes")
	s.after(0, loop.NodeGone{Name: "brief"}, loop.NodesListed{Nodes: []plan.Node{brief}})
	require.NoError(t, s.out.StepDown)
}
