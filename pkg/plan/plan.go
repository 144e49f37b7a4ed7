// Package plan decides which pod routes a VPC's route tables should hold.
//
// Compute turns tables, instances and Nodes into changes and findings, each
// with its reason. It does no I/O and reads no clock, so the controller, its
// dry run and the kubectl plugin all reach the same conclusions.
package plan

import (
	"maps"
	"net/netip"
	"slices"
)

// Compute makes a plan, in time about linear in the number of routes.
func Compute(in Input) *Result {
	p := newPlanner(in)
	p.judgeNodes()
	p.reportRefusals()
	p.reportAbsentTables()
	p.checkCoverage()
	for i := range p.out.Tables {
		p.compare(i)
	}
	for i := range p.out.Tables {
		p.removeFrom(i)
	}
	p.route()
	p.reportKeptRoutes()
	p.reportConflicts()

	out := p.out
	if !slices.IsSortedFunc(out.Changes, moreUrgent) {
		slices.SortStableFunc(out.Changes, moreUrgent)
	}
	SortFindings(out.Findings)
	out.Instances = slices.Sorted(maps.Keys(p.consulted))
	out.Recheck = slices.Sorted(maps.Keys(p.recheck))
	for _, names := range out.asked {
		out.PodsNeeded = append(out.PodsNeeded, names...)
	}
	slices.Sort(out.PodsNeeded)
	out.PodsNeeded = slices.Compact(out.PodsNeeded)
	return out
}

// judgeNodes gives each pod CIDR its verdict, and settles the managed tables.
func (p *planner) judgeNodes() {
	p.admitNodes()
	// Arbitration looks at the managed tables, and the tables follow the Nodes. A Node
	// that loses all of its pod CIDRs must not bring in a table, so they are chosen again.
	p.selectTables()
	if p.arbitrate() {
		p.selectTables()
	}
	for _, node := range p.out.Nodes {
		if node.Admitted && (len(node.CIDRs) > 0 || node.OnDemand) {
			p.nodeInstances[node.Instance] = true
		}
		for _, podCIDR := range node.CIDRs {
			if podCIDR.Verdict == Granted {
				podCIDR.Cells = make([]Cell, len(p.out.Tables))
			}
		}
	}
}

// planner holds the working state of one Compute.
type planner struct {
	Input
	out *Result

	vpcCIDRs    []netip.Prefix
	byInterface map[string]string // interface ID to instance ID
	// nodeInstances are those of the admitted Nodes, but for Nodes that still wait for a pod CIDR.
	nodeInstances map[string]bool
	// onInstance holds the Nodes of each instance. There are two for a while after a rename.
	onInstance map[string][]*NodeStatus
	// uninitialized are the names of the Nodes that have no providerID yet.
	uninitialized []string

	// candidates are the pod CIDRs that passed the checks of their own Node.
	candidates map[netip.Prefix][]*CIDRStatus
	// winners are the candidates that no overlapping pod CIDR beat.
	winners prefixIndex
	// notRouted are the pod CIDRs that are not granted. They get no new route, but keep a working
	// one. The instance is empty for a Node that has none.
	notRouted map[Assignment]bool
	// inUse holds, by Node, a pod that keeps a route from being changed.
	inUse map[string]podInRange

	conflicts          map[conflict][]obstacle
	consulted, recheck map[string]bool
}

func newPlanner(in Input) *planner {
	p := &planner{
		Input:         in,
		out:           &Result{nodes: make(map[string]*NodeStatus, len(in.Nodes)), asked: map[string][]string{}, notes: newNotes()},
		vpcCIDRs:      VPCCIDRs(in.Tables),
		byInterface:   make(map[string]string, len(in.Instances)),
		nodeInstances: make(map[string]bool, len(in.Nodes)),
		candidates:    make(map[netip.Prefix][]*CIDRStatus, len(in.Nodes)),
		notRouted:     map[Assignment]bool{},
		inUse:         map[string]podInRange{},
		onInstance:    make(map[string][]*NodeStatus, len(in.Nodes)),
		conflicts:     map[conflict][]obstacle{},
		consulted:     make(map[string]bool, len(in.Nodes)),
		recheck:       map[string]bool{},
	}
	for id, instance := range in.Instances {
		for _, eni := range instance.Interfaces {
			// An interface that has moved may be listed by its old instance too.
			if _, seen := p.byInterface[eni.ID]; seen {
				p.byInterface[eni.ID] = ""
			} else {
				p.byInterface[eni.ID] = id
			}
		}
	}
	return p
}

func (p *planner) report(f Finding) { p.out.Findings = append(p.out.Findings, f) }

// VPCCIDRs returns a VPC's CIDRs, which every table lists as local routes.
func VPCCIDRs(tables []Table) []netip.Prefix {
	var cidrs []netip.Prefix
	for _, table := range tables {
		for _, route := range table.Routes {
			if route.Origin == Local && !slices.Contains(cidrs, route.Destination) {
				cidrs = append(cidrs, route.Destination)
			}
		}
	}
	slices.SortFunc(cidrs, netip.Prefix.Compare)
	return cidrs
}
