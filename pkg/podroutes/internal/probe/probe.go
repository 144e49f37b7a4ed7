// Package probe sends packets between short-lived pods, and finds the cause of each failure.
//
// A pod's address is known only once it runs, and the pods have no token with which to look one up.
// So there are two rounds. A server starts on each Node. Then each Node gets a client, and another
// on its host's network, which are given the servers' addresses and report by termination message.
package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
)

// Options say where the pods run, and what they check.
type Options struct {
	Nodes            []Node
	Namespace, Image string
	PullSecrets      []v1.LocalObjectReference
	// Port is the servers'. To is a host and port outside the cluster, or empty.
	Port int
	To   string
	// Timeout is for both rounds. The first gets half, so that one stuck Node leaves time to probe the others.
	Timeout  time.Duration
	Progress func(string)
}

// Result is what a probe found.
type Result struct {
	Namespace string  `json:"namespace"`
	Image     string  `json:"image"`
	Port      int     `json:"port"`
	Nodes     []Node  `json:"nodes"`
	Checks    []Check `json:"checks"`
	Causes    []Cause `json:"causes"`
	// NotProbed are the Nodes that should have been probed, and could not run the pods.
	NotProbed []Omission `json:"notProbed"`
	// Skipped is what was left out, and does not make the probe incomplete.
	Skipped []Omission `json:"skipped"`
	Notes   []string   `json:"notes"`
}

// Omission says why a Node, or some of its checks, is missing from a result.
type Omission struct {
	Node string `json:"node"`
	Why  string `json:"why"`
}

type run struct {
	Options
	kube   kubernetes.Interface
	client corev1.PodInterface
	// id tells this run's pods from those of another.
	id   string
	pods []*pod
	dns  dnsService
}

// Run sends the packets, and deletes its pods however it ends. The result has no causes
// yet. It comes with an error only if the pods could not be deleted.
func Run(ctx context.Context, kube kubernetes.Interface, o Options) (result *Result, err error) {
	r := &run{Options: o, kube: kube, client: kube.CoreV1().Pods(o.Namespace), id: rand.String(8), dns: findDNS(ctx, kube)}
	defer func() {
		if ctx.Err() != nil {
			result, err = nil, errors.New("the probe was interrupted")
		}
		err = errors.Join(err, r.cleanUp(context.WithoutCancel(ctx)))
	}()

	began := time.Now()
	servers := map[string]*pod{}
	var first []*pod
	for _, node := range o.Nodes {
		servers[node.Name] = &pod{node: node, task: task{Port: o.Port, ServeSeconds: r.lifeSeconds()}}
		first = append(first, servers[node.Name])
	}
	if err := r.start(ctx, first, began.Add(o.Timeout/2), "Starting the servers"); err != nil {
		return nil, err
	}
	clients := r.clients(servers)
	if err := r.start(ctx, clients, began.Add(o.Timeout), "Sending packets"); err != nil {
		return nil, err
	}

	result = &Result{Namespace: o.Namespace, Image: o.Image, Port: o.Port, Nodes: o.Nodes, Notes: r.notePolicies(ctx)}
	// If a pod has failed, its Node may be down. No check to or from that Node says anything about the network.
	failed := map[string]bool{}
	for _, p := range r.pods {
		if p.failure != "" && !p.hostNetwork && !failed[p.node.Name] {
			failed[p.node.Name], result.NotProbed = true, append(result.NotProbed, Omission{p.node.Name, p.failure})
		}
	}
	for _, p := range clients {
		switch {
		case failed[p.node.Name]:
		case p.failure != "":
			result.Skipped = append(result.Skipped, Omission{p.node.Name, "Node to pod is not checked, as it needs a pod on the host's network, and " + p.failure})
		default:
			result.Checks = append(result.Checks, p.checks(servers[p.node.Name].addresses, r.dns)...)
			if !p.hostNetwork && p.results.DNS == "" {
				why := cmp.Or(r.dns.err, errors.New("the image "+r.Image+" is too old for that"))
				result.Skipped = append(result.Skipped, Omission{p.node.Name, "DNS is not checked: " + why.Error()})
			}
		}
	}
	result.Checks = slices.DeleteFunc(result.Checks, func(c Check) bool { return failed[c.To] })
	return result, nil
}

// CheckAccess comes before Run, because a user who may create pods but not delete them would leave them behind.
func CheckAccess(ctx context.Context, kube kubernetes.Interface, namespace string) error {
	var denied []string
	for _, verb := range []string{"create", "list", "delete"} {
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Resource: "pods"}
		review, err := kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("cannot ask whether you may %s pods: %w", verb, err)
		}
		if !review.Status.Allowed {
			denied = append(denied, verb)
		}
	}
	if len(denied) > 0 {
		return fmt.Errorf("the probe needs more permissions on pods in namespace %s: %s; ask for them, or set --namespace to one where you have them", namespace, phrase.Some(denied))
	}
	return nil
}

// clients returns the pods of the second round, for the Nodes whose servers run.
func (r *run) clients(servers map[string]*pod) (clients []*pod) {
	running := slices.DeleteFunc(slices.Clone(r.Nodes), func(node Node) bool { return !servers[node.Name].done })
	peers := peersOf(running)
	for _, node := range running {
		onPods := &pod{node: node, task: task{Port: r.Port, To: r.To, DNS: r.dns.address}}
		onHost := &pod{node: node, task: task{Port: r.Port, TCPOnly: true}, hostNetwork: true}
		for client, own := range map[*pod][]netip.Addr{onPods: servers[node.Name].addresses, onHost: node.addresses} {
			for _, peer := range peers[node.Name] {
				for _, address := range servers[peer.Name].addresses {
					if ofFamily(own, address).IsValid() {
						client.peers, client.task.Peers = append(client.peers, peer), append(client.task.Peers, address)
					}
				}
			}
		}
		clients = append(clients, onPods, onHost)
	}
	return slices.DeleteFunc(clients, func(p *pod) bool { return len(p.peers) == 0 && p.task.To == "" && !p.task.DNS.IsValid() })
}

// ofFamily returns the first of some addresses that is of the same family as another.
func ofFamily(addresses []netip.Addr, other netip.Addr) netip.Addr {
	if i := slices.IndexFunc(addresses, func(a netip.Addr) bool { return a.Is4() == other.Is4() }); i >= 0 {
		return addresses[i]
	}
	return netip.Addr{}
}

// checks turns a client's results into checks. A runtime may take a finished pod's
// addresses back before the kubelet has seen them, and those of the Node's server then stand in.
func (p *pod) checks(serverAddresses []netip.Addr, dns dnsService) (checks []Check) {
	sources := slices.Concat(p.addresses, serverAddresses)
	if p.hostNetwork {
		sources = p.node.addresses
	}
	for i, got := range p.results.Peers {
		to := p.task.Peers[i]
		add := func(kind Kind, failed bool, failure string) {
			check := Check{Kind: kind, From: p.node.Name, To: p.peers[i].Name, Source: ofFamily(sources, to), Destination: to, zone: p.node.Zone}
			if failed {
				check.Failure = failure
			}
			checks = append(checks, check)
		}
		if p.hostNetwork {
			add(NodeToPod, got.TCP != "", got.TCP)
			continue
		}
		add(TCP, got.TCP != "", got.TCP)
		add(UDP, got.UDP != "", got.UDP)
		if got.TCP == "" || got.UDP == "" {
			add(SourceAddress, got.Seen.IsValid(), fmt.Sprintf("the receiver saw the address %s", got.Seen))
		}
		if got.UDP == "" {
			add(MTU, got.MTU > 0, fmt.Sprintf("the pod's MTU is %d bytes, and the largest packet that arrives has %d", got.MTU, got.Largest))
		}
	}
	if p.results.DNS != "" {
		check := Check{Kind: DNS, From: p.node.Name, To: dns.name, Source: ofFamily(sources, dns.address), Destination: dns.address, zone: p.node.Zone, behind: dns.pods}
		if p.results.DNS != dnsOK {
			check.Failure = p.results.DNS
		}
		checks = append(checks, check)
	}
	if to := p.results.ToAddress; p.task.To != "" {
		check := Check{Kind: WayOut, From: p.node.Name, To: p.task.To, Destination: to, Failure: p.results.ToFailure, zone: p.node.Zone}
		if to.IsValid() {
			// What leaves the cluster is masqueraded as a rule, so the VPC sees the Node's address.
			check.Source = ofFamily(slices.Concat(p.node.addresses, sources), to)
		}
		checks = append(checks, check)
	}
	return checks
}

func (r *run) notePolicies(ctx context.Context) []string {
	policies, err := r.kube.NetworkingV1().NetworkPolicies(r.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return []string{fmt.Sprintf("Whether a NetworkPolicy selects the probe's pods is not known: %v.", err)}
	}
	var notes []string
	for _, policy := range policies.Items {
		if selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector); err == nil && selector.Matches(labels.Set(r.labels())) {
			notes = append(notes, fmt.Sprintf("NetworkPolicy %s/%s selects the probe's pods, and may drop their packets. They have the label %s=%s, and use port %d.",
				r.Namespace, policy.Name, nameLabel, name, r.Port))
		}
	}
	return notes
}
