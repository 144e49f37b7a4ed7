package podroutes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// controller reports whether something is keeping the routes, and what shows it.
// The error says why that cannot be told.
func (s *survey) controller(ctx context.Context) (running bool, evidence string, err error) {
	if s.kube == nil {
		return false, "", errors.New("the cluster cannot be reached")
	}
	w := s.workload
	keeps := w != nil && w.routes
	switch {
	case keeps && s.workloadDryRun:
		return false, w.name + " has DryRun = true", nil
	case keeps && !w.elects && w.ready:
		return true, w.name + " is ready", nil
	case keeps && !w.elects:
		return false, w.name + " has no ready pod", nil
	}

	namespace := metav1.NamespaceSystem
	if keeps {
		namespace = w.leaseNamespace
	}
	leases, err := s.kube.CoordinationV1().Leases(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, "", err
	}
	var unseen error
	for _, lease := range leases.Items {
		switch name := "lease " + namespace + "/" + lease.Name; {
		case !held(lease):
		case keeps && lease.Name == w.lease, !keeps && strings.Contains(lease.Name, "multiroute"):
			return true, name + " is held", nil
		case w == nil && lease.Name == defaultLease:
			unseen = fmt.Errorf("%s is held, but by a workload that cannot be seen, whose routes may be off", name)
		}
	}
	switch {
	case keeps:
		return false, fmt.Sprintf("no pod of %s holds lease %s/%s", w.name, namespace, w.lease), nil
	case w != nil:
		return false, w.name + " has routes off", nil
	}
	return false, "no cloud-controller-manager was found", cmp.Or(unseen, s.workloadErr)
}

func held(lease coordinationv1.Lease) bool {
	const clockSkew = 30 * time.Second
	spec := lease.Spec
	return spec.HolderIdentity != nil && *spec.HolderIdentity != "" && spec.RenewTime != nil && spec.LeaseDurationSeconds != nil &&
		time.Since(spec.RenewTime.Time) < time.Duration(*spec.LeaseDurationSeconds)*time.Second+clockSkew
}
