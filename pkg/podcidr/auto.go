package podcidr

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const (
	// allocatorGrace is how long a new Node may lack spec.podCIDRs before that means anything.
	// kube-controller-manager sets them just after the Node registers.
	allocatorGrace = 10 * time.Second
	// enoughNodes is how many Nodes whose pods do not use the CNI's ranges end a round of questions.
	enoughNodes = 3
	// The pause between rounds doubles, up to emptyPause while none of the Nodes that were
	// asked has a pod, since the first may start at any time, and otherwise up to longestPause.
	emptyPause, longestPause = 20 * time.Second, time.Minute
)

// chooser finds out which source Auto means. A CNI's objects alone do not show that it gives
// the pods their addresses, because a CNI that is chained, or was removed, has objects too.
type chooser struct {
	// Reader.Source changes from Auto to a CNI at most once, for the reason in evidence.
	Reader
	evidence string
	// answered is set once the first answers are in.
	answered bool

	// forbidden and podsErr are how the last round of questions went.
	forbidden bool
	podsErr   error
	// candidates is how many there were last time, and asked how many have been asked in all.
	candidates, asked int
	pause             time.Duration
	nextRound         time.Time
}

// candidate is a Node to which a CNI has given a range inside the cluster CIDR and outside its spec.podCIDRs.
type candidate struct {
	plan.Node
	cni *Snapshot
}

// choose returns the Snapshot to route by, given one for each CNI that the source needs.
func (c *chooser) choose(ctx context.Context, nodes func() []plan.Node, cnis []Snapshot) Snapshot {
	if c.Source == Auto {
		if meanwhile := c.decide(ctx, nodes, cnis); c.Source == Auto {
			return meanwhile
		}
	}
	for _, snapshot := range cnis {
		if snapshot.Source == c.Source {
			snapshot.Evidence = c.evidence
			return snapshot
		}
	}
	return Snapshot{Source: Node, Synced: true}
}

// decide changes the source if there is evidence for a CNI. Otherwise it returns what to route by for now.
func (c *chooser) decide(ctx context.Context, getNodes func() []plan.Node, cnis []Snapshot) Snapshot {
	var present []Snapshot
	for _, cni := range cnis {
		switch {
		case cni.Synced:
			present = append(present, cni)
		case c.answered || refused(cni.err):
		case cni.err != nil:
			return Snapshot{Source: Auto}.failed(cni.err)
		default:
			return Snapshot{Source: Auto}
		}
	}
	var nodes []plan.Node
	if len(present) > 0 {
		nodes = getNodes()
	}
	candidates := c.findCandidates(nodes, present)

	hasSpec := func(node plan.Node) bool { return len(node.PodCIDRs) > 0 }
	pastGrace := func(node plan.Node) bool { return time.Since(node.Created) >= allocatorGrace }
	allocatorOff := !slices.ContainsFunc(nodes, hasSpec)
	// If both CNIs have candidates, one of them is left over, and only the pods can tell which.
	for _, n := range candidates {
		if !hasSpec(n.Node) && (allocatorOff || pastGrace(n.Node)) && candidates[0].cni == candidates[len(candidates)-1].cni {
			c.Source, c.evidence = n.cni.Source, fmt.Sprintf("Node %s has a range from it, and no spec.podCIDRs", n.Name)
			return Snapshot{}
		}
	}
	c.askPods(ctx, candidates)
	if c.podsErr != nil && !c.answered {
		return Snapshot{Source: Auto}.failed(c.podsErr)
	}
	c.answered = true

	// Calico gives a Node its first block with its first pod, and no pod passes the startup taint
	// of a Node that waits for a pod CIDR. So Calico is assumed for as long as there is nothing else.
	if len(present) == 1 && present[0].Source == Calico && len(present[0].nodes) == 0 && allocatorOff && slices.ContainsFunc(nodes, pastGrace) {
		present[0].Evidence = "it is installed, and no Node has spec.podCIDRs"
		return present[0]
	}
	if c.forbidden && len(candidates) > 0 {
		return undecidable(candidates[0].cni)
	}
	return Snapshot{Source: Node, Synced: true, Evidence: "no pod is known to have an address from Cilium's or Calico's own ranges"}
}

// findCandidates returns them by CNI, and then the oldest first, as those have the first pods of a cluster.
func (c *chooser) findCandidates(nodes []plan.Node, cnis []Snapshot) (candidates []candidate) {
	for i := range cnis {
		for _, node := range nodes {
			spec := plan.Cluster{CIDRs: node.PodCIDRs}
			differs := func(cidr netip.Prefix) bool { return c.Cluster.Contains(cidr) && !spec.Contains(cidr) }
			if !node.Ignored && slices.ContainsFunc(cnis[i].rangesOf(node), differs) {
				candidates = append(candidates, candidate{node, &cnis[i]})
			}
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.cni.Source, b.cni.Source), a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
	return candidates
}

// askPods asks the candidates in turn, if a round is due. A Node without pods shows nothing either way, so the
// round goes on past it. That is how a new leader finds the few Nodes with pods before it routes anything.
func (c *chooser) askPods(ctx context.Context, candidates []candidate) {
	if len(candidates) > c.candidates {
		c.pause, c.nextRound = 0, time.Time{}
	}
	if c.candidates = len(candidates); time.Now().Before(c.nextRound) {
		return
	}
	c.forbidden, c.podsErr = false, nil
	limit := emptyPause
	for i, left := 0, enoughNodes; i < len(candidates) && left > 0 && !c.forbidden; i++ {
		n := candidates[c.asked%len(candidates)]
		answer, err := c.ListPods(ctx, n.Name)
		c.asked, c.forbidden, c.podsErr = c.asked+1, answer.Forbidden, cmp.Or(c.podsErr, err)
		if err != nil || answer.Forbidden || len(answer.Pods) > 0 {
			left, limit = left-1, longestPause
		}
		for _, pod := range answer.Pods {
			if slices.ContainsFunc(pod.Addresses, func(address netip.Addr) bool { return c.onlyCNIExplains(n, address) }) {
				c.Source, c.evidence = n.cni.Source, fmt.Sprintf("pod %s on Node %s has an address from it, outside spec.podCIDRs", pod.Name, n.Name)
				return
			}
		}
	}
	c.pause = min(max(2*c.pause, time.Second), limit)
	c.nextRound = time.Now().Add(c.pause)
}

func (c *chooser) onlyCNIExplains(n candidate, address netip.Addr) bool {
	holds := func(cidr netip.Prefix) bool { return cidr.Contains(address) }
	return slices.ContainsFunc(c.Cluster.CIDRs, holds) && slices.ContainsFunc(n.cni.rangesOf(n.Node), holds) && !slices.ContainsFunc(n.PodCIDRs, holds)
}

// undecidable routes by spec.podCIDRs, but protects the routes that an earlier leader may have made for the CNI.
func undecidable(cni *Snapshot) Snapshot {
	return Snapshot{Source: Node, Synced: true, Evidence: "the role may not list pods", nodes: cni.nodes, Findings: []plan.Finding{{
		Reason: plan.ReadFailed, Severity: plan.Warning, Subject: "PodCIDRSource auto",
		Message: fmt.Sprintf("The CNI %s has given Nodes other ranges than their spec.podCIDRs, and the role may not list pods to see which are in use. "+
			"Only spec.podCIDRs get routes.", cni.Source),
		Fix: fmt.Sprintf("Set PodCIDRSource to %s or node, or grant list on pods.", cni.Source),
	}}}
}
