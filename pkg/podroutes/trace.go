package podroutes

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

const notExamined = "Security groups and network ACLs are not examined, nor is masquerading on the Nodes."

type traceReport struct {
	Settings settings `json:"settings"`
	// Ways has the way there and the way back, for each family that both ends have.
	Ways []way  `json:"ways"`
	Note string `json:"note"`
}

type way struct {
	From        string       `json:"from"`
	To          string       `json:"to"`
	Source      netip.Prefix `json:"source"`
	Destination netip.Prefix `json:"destination"`
	// Result is that of the last hop. A way ends at the first hop that is not ok.
	Result string `json:"result"`
	Hops   []hop  `json:"hops"`
}

type hop struct {
	Result string `json:"result"`
	Text   string `json:"text"`
}

// The results of a hop.
const (
	hopOK          = "ok"
	hopFails       = "fails"
	hopNotFollowed = "not followed"
)

// add records a hop, and reports whether the way goes on.
func (w *way) add(result, format string, args ...any) bool {
	w.Result, w.Hops = result, append(w.Hops, hop{result, fmt.Sprintf(format, args...)})
	return result == hopOK
}

func traceCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "trace FROM TO",
		Short: "Follow a packet there and back through the VPC's route tables",
		Long: `Follow a packet there and back through the VPC's route tables.

FROM and TO are each a Node's name, which stands for its pods, a pod as
namespace/name, or an IP address.
` + notExamined,
		Example: `  kubectl podroutes trace node-1 node-2
  kubectl podroutes trace default/web-0 100.96.3.7`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: o.completeNodes,
		RunE: o.surveyed(func(ctx context.Context, s *survey, args []string) error {
			r, err := s.trace(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			if err := o.print(r, r.write); err != nil || !slices.ContainsFunc(r.Ways, func(w way) bool { return w.Result == hopFails }) {
				return err
			}
			return errBroken
		}),
	}
}

func (o *options) completeNodes(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if kube, err := o.client(cmd.Context()); err == nil && len(args) < 2 {
		if nodes, err := kube.CoreV1().Nodes().List(cmd.Context(), metav1.ListOptions{}); err == nil {
			for _, node := range nodes.Items {
				if strings.HasPrefix(node.Name, typed) {
					names = append(names, node.Name)
				}
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (r *traceReport) write(p *page) {
	colours := map[string]colour{hopOK: green, hopFails: red, hopNotFollowed: yellow}
	for i, w := range r.Ways {
		p.item(plain, []string{"There: ", "Back:  "}[i%2], fmt.Sprintf("%s -> %s", label(w.From, w.Source), label(w.To, w.Destination)))
		for _, h := range w.Hops {
			p.item(colours[h.Result], fmt.Sprintf("  %-5s  ", h.Result), h.Text)
		}
		p.end()
	}
	p.item(plain, "", r.Note)
}

func label(name string, addresses netip.Prefix) string {
	if !addresses.IsSingleIP() {
		return fmt.Sprintf("%s (%s)", name, addresses)
	} else if name != addresses.Addr().String() {
		return fmt.Sprintf("%s (%s)", name, addresses.Addr())
	}
	return name
}

func (s *survey) trace(ctx context.Context, fromName, toName string) (*traceReport, error) {
	from, fromErr := s.resolve(ctx, fromName)
	to, toErr := s.resolve(ctx, toName)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return nil, err
	}
	r := &traceReport{Settings: s.settings, Note: notExamined}
	for _, source := range from.ranges {
		for _, destination := range to.ranges {
			if plan.FamilyOf(source) == plan.FamilyOf(destination) {
				r.Ways = append(r.Ways, s.follow(from, to, source, destination), s.follow(to, from, destination, source))
			}
		}
	}
	if len(r.Ways) == 0 {
		return nil, fmt.Errorf("%s and %s have no address family in common", fromName, toName)
	}
	return r, nil
}

func (s *survey) follow(from, to *endpoint, source, destination netip.Prefix) way {
	w := way{From: from.name, To: to.name, Source: source, Destination: destination}
	if from.node != nil && from.node == to.node {
		w.add(hopOK, "Both ends are on Node %s, so the VPC is not used.", from.node.Name)
		return w
	}
	if from.node != nil && !s.crossInterface(&w, from.node, source, "Leaves") {
		return w
	}
	table := plan.TableOf(s.Tables, from.subnet)
	if from.subnet == "" || table == nil {
		w.add(hopNotFollowed, "It starts outside the subnets of %s.", s.Cluster.VPC)
		return w
	}
	kind := "route table"
	if !slices.Contains(table.Subnets, from.subnet) {
		kind = "the main route table"
	}
	w.add(hopOK, "Subnet %s uses %s %s.", from.subnet, kind, table.ID)
	if s.crossTable(&w, table, to, destination) && to.node != nil {
		s.crossInterface(&w, to.node, destination, "Reaches")
	}
	return w
}

// crossInterface is the hop out of or into a Node, with the given addresses on it.
func (s *survey) crossInterface(w *way, node *plan.NodeStatus, addresses netip.Prefix, verb string) bool {
	instance := s.Instances[node.Instance]
	switch {
	case instance.State != plan.Running:
		return w.add(hopFails, "Instance %s of Node %s is %s.", instance.ID, node.Name, instance.State)
	case instance.SourceDestCheck && !inAny(plan.VPCCIDRs(s.Tables), addresses.Addr()):
		return w.add(hopFails, "The source/destination check of %s (Node %s) is on, and drops it.", instance.Primary, node.Name)
	}
	return w.add(hopOK, "%s Node %s by %s.", verb, node.Name, instance.Primary)
}

func (s *survey) crossTable(w *way, table *plan.Table, to *endpoint, destination netip.Prefix) bool {
	var primary string
	if to.node != nil {
		primary = s.Instances[to.node.Instance].Primary
	}
	route := longestMatch(table, destination)
	// Of a whole pod CIDR, the part that a narrower route takes elsewhere is what matters.
	for i, other := range table.Routes {
		if other.Destination.Bits() > destination.Bits() && destination.Overlaps(other.Destination) && other.Interface != primary {
			route = &table.Routes[i]
		}
	}
	inVPC := inAny(plan.VPCCIDRs(s.Tables), destination.Addr())
	isPod := !inVPC && !to.offEC2 && (to.node != nil || inAny(s.Cluster.CIDRs, destination.Addr()))
	viaList := !isPod && !inVPC && slices.ContainsFunc(table.Routes, func(r plan.Route) bool { return r.PrefixList != "" })
	if route == nil && viaList {
		return w.add(hopNotFollowed, "Only a prefix list in %s could match, and their entries are not read.", table.ID)
	} else if route == nil {
		return w.add(hopFails, "%s has no route for it.", table.ID)
	}

	match := fmt.Sprintf("The longest match in %s is %s -> %s", table.ID, route.Destination, route.Target())
	switch {
	case route.Blackhole:
		return w.add(hopFails, "%s, a blackhole.", match)
	case route.Gateway == "local", primary != "" && (route.Interface == primary || route.Interface == "" && route.Instance == to.node.Instance):
		return w.add(hopOK, "%s.", match)
	case !isPod:
		return w.add(hopNotFollowed, "%s. The trace ends there.", match)
	case to.node == nil:
		return w.add(hopFails, "%s, and no Node has that pod address.", match)
	}
	return w.add(hopFails, "%s, not to %s of Node %s.", match, cmp.Or(primary, to.node.Instance), to.node.Name)
}

// longestMatch returns the route that the VPC chooses. Of equals, a static one beats a propagated one.
func longestMatch(table *plan.Table, destination netip.Prefix) *plan.Route {
	var best *plan.Route
	for i, route := range table.Routes {
		if !route.Destination.Contains(destination.Addr()) || route.Destination.Bits() > destination.Bits() {
			continue
		}
		if route.Origin == plan.Propagated && best != nil && best.Origin == plan.Local {
			continue
		}
		if best == nil || route.Destination.Bits() > best.Destination.Bits() ||
			best.Origin == plan.Propagated && (route.Destination == best.Destination || route.Origin == plan.Local) {
			best = &table.Routes[i]
		}
	}
	return best
}
