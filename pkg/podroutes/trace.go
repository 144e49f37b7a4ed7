package podroutes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

func traceCommand(o *options) *cobra.Command {
	var protocolName string
	var port int
	command := &cobra.Command{
		Use:   "trace FROM TO",
		Short: "Follow a connection through the VPC, there and back",
		Long: `Follow a connection through the VPC, there and back: route tables,
source/destination checks, security groups and network ACLs.

FROM and TO are each one of:
  NODE, node/NODE             all the pods of a Node
  pod/NAME, NAMESPACE/NAME    one pod
  i-ID, instance/i-ID         an instance itself, whether or not it is a Node
  an IP address               whatever has it, inside the VPC or beyond`,
		Example: `  kubectl podroutes trace node-1 node-2
  kubectl podroutes trace pod/web-0 100.96.3.7 --protocol udp --port 53`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: o.nodeNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			protocol, ports, err := parseTraffic(protocolName, port, cmd.Flags().Changed("port"))
			if err != nil {
				return err
			}
			return o.trace(cmd.Context(), args[0], args[1], protocol, ports)
		},
	}
	command.Flags().StringVar(&protocolName, "protocol", "tcp", "tcp, udp, or icmp for a ping")
	command.Flags().IntVar(&port, "port", 0, "The destination port. Without it, all ports are checked, and most must be open")
	completeWith(command, "protocol", "tcp", "udp", "icmp")
	return command
}

func parseTraffic(name string, port int, portGiven bool) (network.Protocol, reach.Ports, error) {
	protocol, known := map[string]network.Protocol{"tcp": network.TCP, "udp": network.UDP, "icmp": network.ICMP}[strings.ToLower(name)]
	switch {
	case !known:
		return 0, nil, fmt.Errorf("--protocol is %q, and must be tcp, udp or icmp", name)
	case !portGiven:
		return protocol, reach.AllPorts, nil
	case protocol == network.ICMP:
		return 0, nil, errors.New("a ping has no port; leave --port out")
	case port < 1 || port > network.MaxPort:
		return 0, nil, fmt.Errorf("--port is %d, and must be from 1 to %d", port, network.MaxPort)
	}
	return protocol, reach.Port(port), nil
}

func (o *options) trace(ctx context.Context, fromName, toName string, protocol network.Protocol, ports reach.Ports) error {
	s, err := o.load(ctx, discover.Routes)
	if err != nil {
		return err
	}
	from, fromErr := o.findTarget(ctx, s, fromName)
	to, toErr := o.findTarget(ctx, s, toName)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return err
	}
	// This comes last, because the targets' security groups may name prefix lists.
	if o.from == "" {
		s.ReadNetwork(ctx)
	}
	traced, err := diagnose.Trace(s.Snapshot, from, to, protocol, ports)
	if err != nil {
		return err
	}
	return cmp.Or(o.print(render.Trace(s.Snapshot, fromName, toName, traced)), brokenIf(reach.VerdictOf(traced...) == reach.Denied))
}

var instanceID = regexp.MustCompile(`^i-[0-9a-f]+$`)

// findTarget reads what an argument names. Nodes are often named after their instances, and the Node then wins.
func (o *options) findTarget(ctx context.Context, s *discover.Session, name string) (diagnose.Target, error) {
	if address, err := netip.ParseAddr(name); err == nil {
		return diagnose.Target{Addresses: []netip.Addr{address.Unmap().WithZone("")}}, nil
	}
	kind, rest, qualified := strings.Cut(name, "/")
	if !qualified {
		kind, rest = "node", name
		if _, isNode := s.Details[name]; !isNode && instanceID.MatchString(name) {
			kind = "instance"
		}
	}
	_, known := s.Instances[rest]
	namespace := kind
	switch {
	case rest == "":
		return diagnose.Target{}, fmt.Errorf("%q names no Node, pod, instance or address", name)
	case kind == "node":
		return diagnose.Target{Node: rest}, nil
	case kind == "instance" && !known && o.from != "":
		return diagnose.Target{}, fmt.Errorf("the dump has no instance %s; it has only those of Nodes and of routes in the cluster CIDR", rest)
	case kind == "instance" && !known:
		return diagnose.Target{Instance: rest}, s.ReadInstances(ctx, []string{rest})
	case kind == "instance":
		return diagnose.Target{Instance: rest}, nil
	case kind == "pod":
		namespace = cmp.Or(o.discover.Namespace, s.Namespace)
	}
	pod, err := s.Pod(ctx, namespace, rest)
	if err == nil && len(pod.Addresses) == 0 {
		err = fmt.Errorf("pod %s has no IP address yet", pod.Name)
	}
	return diagnose.Target{Node: pod.Node, Addresses: pod.Addresses}, err
}
