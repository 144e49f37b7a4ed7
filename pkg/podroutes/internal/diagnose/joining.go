package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

const (
	// joinTime is how long a new Node may go without a providerID, a pod CIDR or its routes before that is an error.
	joinTime = 2 * time.Minute
	// markTime is how long the controller may take to mark a new Node NetworkUnavailable, when many register at once.
	markTime = 30 * time.Second
	// longWait is how long throttling may keep a Node waiting before that is a warning. The alert MultirouteNodesWaiting fires then too.
	longWait = 15 * time.Minute
)

// workUnderWay tells a Node that is still being routed from one that is broken.
type workUnderWay struct {
	// nodes are the joining Nodes, and tables are the tables that only they use.
	nodes, tables map[string]bool
	longestWait   time.Duration
	// progress says how much is left to do.
	progress string
}

// findWorkUnderWay finds the joining Nodes. Such a Node gets no pods yet, nothing is known to be in
// its way, and it has not waited for long. Time during which EC2 throttles the controller does not count.
func findWorkUnderWay(s *snapshot.Snapshot, c Controller) workUnderWay {
	work := workUnderWay{nodes: map[string]bool{}, tables: map[string]bool{}}
	work.progress = "The controller has " + phrase.Count(len(s.Plan.Changes), "change") + " left to make. To follow it: `kubectl podroutes status --wait`"
	if len(c.Writers) == 0 {
		return work
	}
	// unhinderedSince is when the controller was last unable to write at full speed.
	unhinderedSince := c.since
	for _, e := range c.latestEvents(s) {
		switch {
		case e.Reason == plan.Throttled && e.Ended:
			unhinderedSince = e.Last
		case e.Reason == plan.Throttled:
			unhinderedSince = s.Now
		case !e.Ended && e.Severity == plan.Error:
			return work // Waiting does not fix a denial or a full table.
		}
	}
	marking := slices.ContainsFunc(s.Nodes, func(node plan.Node) bool { return s.Details[node.Name].Unavailable })
	blocked := map[string]bool{}
	for _, change := range s.Plan.Deferred {
		blocked[change.Instance], blocked[change.Obstructs] = true, true
	}

	for _, node := range s.Nodes {
		details, status := s.Details[node.Name], s.Plan.Node(node.Name)
		notMarkedYet := marking && !node.InService && s.Now.Sub(node.Created) < markTime
		if !details.Unavailable && !details.Tainted && !notMarkedYet || status != nil && (blocked[node.Instance] || stuck(s, status)) {
			continue
		}
		waitsForWrites := status != nil && status.Admitted && (len(status.CIDRs) > 0 || status.OnDemand)
		if s.Now.Sub(node.Created) < joinTime || waitsForWrites && s.Now.Sub(unhinderedSince) < joinTime {
			work.nodes[node.Name] = true
			work.longestWait = max(work.longestWait, min(s.Now.Sub(node.Created), s.Now.Sub(c.since)))
		}
	}
	for _, node := range s.Plan.Nodes {
		soFar, seen := work.tables[node.Table]
		work.tables[node.Table] = work.nodes[node.Name] && (soFar || !seen)
	}
	return work
}

// stuck reports whether something other than time keeps a Node from its routes: a refusal, or
// a stopped instance. It is normal that EC2 does not describe an instance just after its launch.
func stuck(s *snapshot.Snapshot, node *plan.NodeStatus) bool {
	state := s.Instances[node.Instance].State
	usable := state == plan.NotFound || state == plan.Pending || state == plan.Running && node.Admitted
	return !usable || slices.ContainsFunc(node.CIDRs, func(c *plan.CIDRStatus) bool { return c.Verdict == plan.Refused })
}

// excuse makes an Info of a finding that concerns only joining Nodes, and that ends when they have joined.
func (w workUnderWay) excuse(f plan.Finding) plan.Finding {
	endsByItself := slices.Contains(unwritten, f.Reason) || f.Reason == NoPodCIDR || f.Reason == plan.NodeNotRoutable || f.Reason == NodeWaiting
	if endsByItself && (all(f.Nodes, w.nodes) || all(f.Tables, w.tables)) {
		f.Severity, f.Fix = plan.Info, "Nothing needs doing yet. This concerns only Nodes that are joining and get no pods. "+w.progress
	}
	return f
}

// all reports whether there are names, and all of them are in the set.
func all(names []string, set map[string]bool) bool {
	return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return !set[name] })
}

// checkWaitingNodes reports the Nodes that the controller keeps pods off, or says have no routes.
func (r *report) checkWaitingNodes(s *snapshot.Snapshot) {
	for _, node := range s.Nodes {
		details := s.Details[node.Name]
		var signs []string
		if details.Unavailable {
			signs = append(signs, "marked NetworkUnavailable")
		}
		if details.Tainted {
			signs = append(signs, "has the startup taint")
		}
		if details.NotReady != "" {
			signs = append(signs, fmt.Sprintf("the controller says %q", details.NotReady))
		}
		if len(signs) > 0 {
			r.addItem(plan.Finding{
				Reason: NodeWaiting, Severity: plan.Warning, Subject: s.Cluster.ID, Nodes: []string{node.Name},
				Message: "Still waiting for pod routes: {}.",
				Fix: "A running controller lets pods onto a Node once it has its routes." + mayMissRanges(s) +
					" If no controller runs, and pods do not need the routes: `kubectl podroutes release`",
			}, "Node", fmt.Sprintf("%s (%s)", node.Name, strings.Join(signs, "; ")))
		}
	}
}
