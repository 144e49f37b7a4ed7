package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

// DNSPort is the port of the DNS Service, and as a rule of its pods.
const DNSPort = 53

const (
	// dnsLabel is on the DNS Service in kube-system, whether CoreDNS or kube-dns is behind it.
	dnsLabel = "k8s-app=kube-dns"
	// dnsName is completed by the pod's search domains, so the cluster's domain need not be known.
	dnsName = "kubernetes.default"
	// dnsLookups is enough to reach each DNS pod, as the Service chooses one at random for each lookup.
	dnsLookups = 20
	// dnsOK is the result of a check that has passed. An agent that is too old for the check reports nothing.
	dnsOK = "ok"
)

// dnsService is the cluster's DNS Service, or says why it was not found.
type dnsService struct {
	name    string
	address netip.Addr
	// pods has its pods' addresses of the same family, if those may be listed.
	pods []netip.Addr
	err  error
}

func findDNS(ctx context.Context, kube kubernetes.Interface) dnsService {
	services, err := kube.CoreV1().Services(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: dnsLabel})
	if err != nil {
		return dnsService{err: err}
	}
	for _, service := range services.Items {
		// A chart may put the label on a Service for metrics too.
		servesDNS := slices.ContainsFunc(service.Spec.Ports, func(port v1.ServicePort) bool { return port.Port == DNSPort })
		if address, err := netip.ParseAddr(service.Spec.ClusterIP); err == nil && servesDNS {
			dns := dnsService{name: service.Namespace + "/" + service.Name, address: address}
			pods, err := kube.CoreV1().Pods(service.Namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.Set(service.Spec.Selector).String()})
			for i := 0; err == nil && i < len(pods.Items); i++ {
				dns.pods = append(dns.pods, ofFamily(podcidr.PlanPod(&pods.Items[i]).Addresses, address))
			}
			dns.pods = slices.DeleteFunc(dns.pods, func(a netip.Addr) bool { return !a.IsValid() })
			return dns
		}
	}
	return dnsService{err: errors.New("kube-system has no DNS Service with the label " + dnsLabel)}
}

// checkDNS returns dnsOK once a whole round of lookups is answered. Otherwise it says how the last round failed.
func checkDNS(ctx context.Context, server netip.AddrPort) string {
	err := attempt(ctx, attemptTimeout, func(ctx context.Context) error {
		failures := make([]error, dnsLookups)
		var running sync.WaitGroup
		for i := range failures {
			// Each lookup has its own resolver, because a resolver merges the lookups of one name.
			resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, protocol, server.String())
			}}
			running.Go(func() { _, failures[i] = resolver.LookupNetIP(ctx, "ip", dnsName) })
		}
		running.Wait()
		if failed := slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failed) > 0 {
			how := "got no answer"
			if dnsErr, ok := errors.AsType[*net.DNSError](failed[0]); ok && dnsErr.IsNotFound {
				how = "did not find the name"
			}
			return fmt.Errorf("%d of %d lookups %s", len(failed), dnsLookups, how)
		}
		return nil
	})
	if err != nil {
		return err.Error()
	}
	return dnsOK
}
