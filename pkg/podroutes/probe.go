package podroutes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/diagnose"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/discover"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/probe"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/reach"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/render"
)

type probeFlags struct {
	probe.Options
	all      bool
	maxNodes int
	// toPort is the port in To.
	toPort int
}

func probeCommand(o *options) *cobra.Command {
	var f probeFlags
	command := &cobra.Command{
		Use:   "probe [NODE...]",
		Short: "Send packets between short-lived pods, and explain what fails",
		Long: `Send packets between short-lived pods, and explain what fails.

It runs pods on the named Nodes, or on two Nodes of each class of subnet and
security groups. Between them it checks TCP, UDP, the source address and the
MTU, that each Node reaches the others' pods, and that the cluster's DNS
answers on each. Then it deletes the pods.

They run in the controller's namespace, or in --namespace. AWS credentials are
needed only to say where in the VPC a connection fails.`,
		Example: `  kubectl podroutes probe
  kubectl podroutes probe node-1 node-2

  # Check each zone's way out too
  kubectl podroutes probe --to example.com:443`,
		ValidArgsFunction: o.nodeNames,
		RunE: func(cmd *cobra.Command, names []string) error {
			if err := f.validate(names, cmd.Flags().Changed("max-nodes")); err != nil {
				return err
			}
			return o.probe(cmd.Context(), names, f)
		},
	}
	flags := command.Flags()
	flags.BoolVar(&f.all, "all", false, "Probe every Node, each with a few peers")
	flags.IntVar(&f.maxNodes, "max-nodes", probe.DefaultSample, "The most Nodes in the sample")
	flags.StringVar(&f.To, "to", "", "A HOST:PORT outside the cluster, to which each Node's pod opens a TCP connection")
	flags.StringVar(&f.Image, "image", "", "Multiroute's image, instead of the controller's")
	flags.IntVar(&f.Port, "port", 8080, "The TCP and UDP port that the pods listen at")
	flags.DurationVar(&f.Timeout, "timeout", 0, "How long the pods get to start and report (default 2m, and 1s more for every 4 Nodes)")
	return command
}

// probeAgentCommand is what the probe's pods run.
func probeAgentCommand() *cobra.Command {
	return &cobra.Command{
		Use: probe.AgentCommand + " TASK", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return probe.Agent(cmd.Context(), args[0], v1.TerminationMessagePathDefault)
		},
	}
}

func (f *probeFlags) validate(names []string, maxGiven bool) error {
	const firstUnprivilegedPort = 1024
	switch {
	case f.all && len(names) > 0, maxGiven && (f.all || len(names) > 0):
		return errors.New("give only one of --all, --max-nodes and the names of Nodes")
	case f.maxNodes < 2:
		return fmt.Errorf("--max-nodes is %d, and must be at least 2", f.maxNodes)
	case f.Port < firstUnprivilegedPort || f.Port > network.MaxPort:
		return fmt.Errorf("--port is %d, and must be from %d to %d, as the pods do not run as root", f.Port, firstUnprivilegedPort, network.MaxPort)
	case f.Timeout < 0:
		return fmt.Errorf("--timeout is %s, and must be positive", f.Timeout)
	case f.To == "":
		return nil
	}
	host, port, splitErr := net.SplitHostPort(f.To)
	f.toPort, _ = strconv.Atoi(port)
	isName := len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimSuffix(host, ".")))) == 0
	if splitErr != nil || f.toPort < 1 || f.toPort > network.MaxPort || !isName && net.ParseIP(host) == nil {
		return fmt.Errorf("--to is %q, and must be HOST:PORT, such as example.com:443 or [2001:db8::1]:443", f.To)
	}
	return nil
}

func (o *options) probe(ctx context.Context, names []string, f probeFlags) error {
	s, vpcErr := o.load(ctx, discover.Routes)
	if vpcErr != nil {
		var err error
		if s, err = discover.Cluster(ctx, &o.discover); err != nil {
			return err
		}
		o.warn("The VPC cannot be read, so Nodes are chosen by zone, and no failure is traced: %v.", vpcErr)
	}
	chosen, err := f.chooseNodes(ctx, s, names)
	if err != nil {
		return err
	}
	image, namespace, secrets := s.ControllerImage(ctx)
	f.Nodes, f.Image, f.Namespace = chosen.Nodes, cmp.Or(f.Image, image), cmp.Or(o.discover.Namespace, namespace)
	if f.Namespace == namespace {
		f.PullSecrets = secrets
	}
	if err := probe.CheckAccess(ctx, s.Kube, f.Namespace); err != nil {
		return err
	}
	if f.Image == "" {
		why := cmp.Or(s.Controllers.WorkloadsErr, errors.New("none is installed"))
		return fmt.Errorf("found no controller whose image the pods could run (%w); set --image to Multiroute's image", why)
	}
	// The API server takes a while to create three pods for each of many Nodes.
	f.Timeout = cmp.Or(f.Timeout, 2*time.Minute+time.Duration(len(f.Nodes))*time.Second/4)

	result, runErr := o.sendPackets(ctx, s, f.Options)
	if result == nil {
		return runErr
	}
	result.NotProbed, result.Skipped = append(chosen.NotProbed, result.NotProbed...), append(chosen.Skipped, result.Skipped...)
	result.Notes = append(result.Notes, chosen.Notes...)
	// The VPC is read again at the first failure, since a Node may have got a range and its routes for the probe's own pod.
	readVPC := sync.OnceValues(func() (*discover.Session, error) {
		if vpcErr != nil {
			return nil, errors.New("it cannot be read")
		}
		return discover.Inspect(ctx, &o.discover)
	})
	result.Explain(f.tracer(readVPC))
	if slices.ContainsFunc(result.Causes, func(c probe.Cause) bool { return c.Reason == probe.NoWayOut }) {
		if latest, err := readVPC(); err == nil {
			result.Notes = append(result.Notes, publicAccessBlocks(latest)...)
		}
	}
	if err := cmp.Or(o.print(render.Probe(*result, o.suggested(s))), runErr, brokenIf(len(result.Causes) > 0)); err != nil {
		return err
	}
	if len(result.NotProbed) > 0 {
		return fmt.Errorf("the probe is incomplete: it could not run on %s", phrase.Count(len(result.NotProbed), "Node"))
	}
	if len(result.Checks) == 0 {
		return errors.New("nothing was checked: the Nodes' pods have no address family in common")
	}
	return nil
}

// chooseNodes returns a result that has the Nodes to probe, and says what is left out.
func (f *probeFlags) chooseNodes(ctx context.Context, s *discover.Session, names []string) (chosen probe.Result, err error) {
	candidates, err := namedNodes(s.Nodes, names)
	if err != nil {
		return chosen, err
	}
	chosen.Nodes, chosen.Skipped = probe.Describe(s.Snapshot, candidates, len(names) > 0)
	if len(names) > 0 {
		chosen.NotProbed, chosen.Skipped = chosen.Skipped, nil
	} else if !f.all {
		full := func(node probe.Node) bool {
			isFull := node.Full(ctx, s.Kube)
			if isFull {
				chosen.Skipped = append(chosen.Skipped, probe.Omission{Node: node.Name, Why: "it is too close to its limit of pods"})
			}
			return isFull
		}
		var missed int
		if chosen.Nodes, missed = probe.Sample(chosen.Nodes, f.maxNodes, full); missed > 0 {
			chosen.Notes = []string{fmt.Sprintf("The sample has no Node of %d of the classes of subnet and security groups. Raise --max-nodes, or use --all.", missed)}
		}
	}
	slices.SortStableFunc(chosen.Nodes, func(a, b probe.Node) int { return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Name, b.Name)) })
	if len(chosen.Nodes) > 1 || len(chosen.Nodes) == 1 && f.To != "" {
		return chosen, nil
	}
	message := fmt.Sprintf("the probe needs two Nodes to send packets between, or one and --to, and has %d", len(chosen.Nodes))
	if left := slices.Concat(chosen.NotProbed, chosen.Skipped); len(left) > 0 {
		message += fmt.Sprintf(". %s cannot be used, such as %s: %s", phrase.Count(len(left), "Node"), left[0].Node, left[0].Why)
	}
	return chosen, errors.New(message)
}

// sendPackets runs the probe, with its progress on a terminal. The first Ctrl-C lets it delete its pods, and a second ends the process.
func (o *options) sendPackets(ctx context.Context, s *discover.Session, probeOptions probe.Options) (*probe.Result, error) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop)

	probeOptions.Progress = func(text string) {
		if printers.IsTerminal(o.ErrOut) {
			fmt.Fprint(o.ErrOut, "\r\x1b[K"+text)
		}
	}
	defer probeOptions.Progress("")
	return probe.Run(ctx, s.Kube, probeOptions)
}

func (f *probeFlags) tracer(readVPC func() (*discover.Session, error)) probe.Tracer {
	return func(check probe.Check) (reach.Result, error) {
		s, err := readVPC()
		if err != nil {
			return reach.Result{}, err
		}
		from := diagnose.Target{Node: check.From, Addresses: []netip.Addr{check.Source}}
		to := diagnose.Target{Node: check.To, Addresses: []netip.Addr{check.Destination}}
		protocol, port := network.TCP, f.Port
		switch check.Kind {
		case probe.UDP:
			protocol = network.UDP
		case probe.DNS:
			to.Node, protocol, port = "", network.UDP, probe.DNSPort
		case probe.WayOut:
			to.Node, port = "", f.toPort
		default:
		}
		traced, err := diagnose.Trace(s.Snapshot, from, to, protocol, reach.Port(port))
		if err != nil {
			return reach.Result{}, err
		}
		return traced[0], nil
	}
}

// publicAccessBlocks notes where VPC Block Public Access drops traffic to the internet, although every route is right. It acts
// in the subnets that use an internet gateway. Its mode block-ingress lets NAT gateways out, and so stops only the Nodes there.
func publicAccessBlocks(s *discover.Session) (notes []string) {
	for _, subnet := range s.Network.Subnets {
		table := plan.TableOf(s.Tables, subnet.ID)
		public := table != nil && slices.ContainsFunc(table.Routes, func(r plan.Route) bool { return strings.HasPrefix(r.Gateway, "igw-") })
		hasNodes := slices.ContainsFunc(s.Plan.Nodes, func(n *plan.NodeStatus) bool { return n.Interface.Subnet == subnet.ID })
		if mode := subnet.BlockPublicAccess; public && (mode == "block-bidirectional" || mode == "block-ingress" && hasNodes) {
			notes = append(notes, fmt.Sprintf("VPC Block Public Access (%s) drops what leaves %s by an internet gateway. Add an exclusion for that subnet.", mode, subnet.ID))
		}
	}
	return notes
}
