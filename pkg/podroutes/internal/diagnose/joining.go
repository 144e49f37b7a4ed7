package diagnose

import (
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// joining is the work that is under way, and so nobody's to act on.
type joining struct {
	// nodes are young, get no pods yet, and have a controller at work for them.
	nodes map[string]bool
	// tables are those that only such Nodes use.
	tables map[string]bool
}

func findJoining(s *snapshot.Snapshot) joining {
	j := joining{nodes: map[string]bool{}, tables: map[string]bool{}}
	if writers, _, _ := Writers(s.Controllers); len(writers) == 0 {
		return j
	}
	// Waiting does not mend a denial or a full table, so one that came after a Node did is not work under way.
	var refused time.Time
	for _, event := range s.Events {
		if (event.Reason == plan.RouteWriteDenied || event.Reason == plan.RouteTableFull) && event.Last.After(refused) {
			refused = event.Last
		}
	}
	for _, node := range s.Nodes {
		details := s.Details[node.Name]
		j.nodes[node.Name] = (details.Held || details.Tainted) && s.Now.Sub(node.Created) < joinTime && node.Created.After(refused)
	}
	for _, node := range s.Plan.Nodes {
		soFar, seen := j.tables[node.Table]
		j.tables[node.Table] = j.nodes[node.Name] && (soFar || !seen)
	}
	delete(j.tables, "") // It stands for the Nodes whose table is not known.
	return j
}

// writesDue reports whether the traffic of pods that may be running waits for a write.
func (j joining) writesDue(changes []plan.Change) bool {
	return WritesDue(slices.DeleteFunc(slices.Clone(changes), func(c plan.Change) bool { return j.nodes[c.Node] || j.tables[c.Table] }))
}

// lowerSeverities turns the findings that the controller is about to mend for joining Nodes into infos.
func (j joining) lowerSeverities(s *snapshot.Snapshot, findings []plan.Finding) {
	for i, f := range findings {
		if j.explains(s, f) {
			findings[i].Severity = plan.Info
			findings[i].Fix = "Nothing needs doing yet: this concerns only Nodes that are joining and get no pods, and a controller is at work. " +
				"It counts once they are " + phrase.Count(int(joinTime.Minutes()), "minute") + " old."
		}
	}
}

func (j joining) explains(s *snapshot.Snapshot, f plan.Finding) bool {
	switch f.Reason {
	case RouteMissing, RouteWrongTarget, RouteBlackhole, RouteDiverted:
		return all(f.Nodes, j.nodes) || all(f.Tables, j.tables)
	case SourceDestCheckOn, NoPodCIDR, plan.NodeHasNoRange, NodeWaiting:
		return all(f.Nodes, j.nodes)
	case plan.NodeNotRoutable:
		// EC2 takes a while to describe a new instance. A refusal does not pass by itself.
		return all(f.Nodes, j.nodes) && !slices.ContainsFunc(f.Nodes, func(name string) bool { return !undecided(s.Plan.Node(name)) })
	default:
		return false
	}
}

// undecided reports whether a Node waits for EC2 to show its instance.
func undecided(node *plan.NodeStatus) bool {
	return node != nil && slices.ContainsFunc(node.CIDRs, func(c *plan.CIDRStatus) bool { return c.Verdict == plan.Undecided })
}

// all reports whether there are names, and all of them are in the set.
func all(names []string, set map[string]bool) bool {
	return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return !set[name] })
}
