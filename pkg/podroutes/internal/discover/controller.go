package discover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// listControllers returns the cloud-controller-managers that may serve the cluster.
// The error says why it may have missed one.
func (s *Session) listControllers(ctx context.Context) (found []*workload, failure error) {
	expected := slices.Compact([]string{cmp.Or(s.options.Namespace, metav1.NamespaceSystem), metav1.NamespaceSystem})
	for _, namespace := range expected {
		workloads, workloadsErr := s.Kube.listWorkloads(ctx, namespace)
		pods, podsErr := s.Kube.listBarePods(ctx, namespace)
		found, failure = slices.Concat(found, workloads, pods), cmp.Or(failure, workloadsErr, podsErr)
	}
	everywhere, err := s.Kube.listWorkloads(ctx, metav1.NamespaceAll)
	for _, w := range everywhere {
		switch {
		case slices.Contains(expected, w.namespace):
		case w.ownKubeconfig:
			// A management cluster runs its tenants' controllers, each with the tenant's kubeconfig.
			s.tenants = append(s.tenants, w.Name)
		default:
			w.unexpected, found = true, append(found, w)
		}
	}
	return found, cmp.Or(failure, err)
}

// Workloads reads only the cloud-controller-managers that may serve the cluster.
func Workloads(ctx context.Context, o *Options) ([]snapshot.Workload, error) {
	kube, err := o.Connect(ctx)
	if err != nil {
		return nil, err
	}
	s := &Session{Snapshot: &snapshot.Snapshot{}, Kube: kube, options: o}
	s.findController(ctx)
	return s.Controllers.Workloads, s.Controllers.WorkloadsErr
}

// findController chooses the workload whose settings are used.
func (s *Session) findController(ctx context.Context) {
	found, err := s.listControllers(ctx)
	// Few users may list everything, which does not matter once the one that keeps routes is found.
	if !slices.ContainsFunc(found, func(w *workload) bool { return w.Routes }) {
		s.Controllers.WorkloadsErr = err
	}
	if len(found) == 0 {
		return
	}

	for _, w := range found {
		w.readCloudConfig(ctx, s.Kube)
		parsed, err := config.Read(strings.NewReader(w.configText))
		w.DryRun = err == nil && parsed.DryRun
		s.Controllers.Workloads = append(s.Controllers.Workloads, w.Workload)
	}
	best := slices.MinFunc(found, func(a, b *workload) int { return cmp.Compare(s.rank(a), s.rank(b)) })
	s.controller = best

	rivals := []string{best.Name}
	for _, w := range found {
		sameCIDR := s.options.ClusterCIDR != "" || w.clusterCIDR == best.clusterCIDR
		sameConfig := s.options.CloudConfig != "" || w.configText == best.configText && (w.configErr == nil) == (best.configErr == nil)
		if s.rank(w) == s.rank(best) && (!sameCIDR || !sameConfig) {
			rivals = append(rivals, w.Name)
		}
	}
	if len(rivals) > 1 {
		s.addSettingsProblem("several controllers have different settings (%s); set --namespace, or --cloud-config and --cluster-cidr", phrase.Some(rivals))
	}
}

// rank puts a workload with routes on before one without. Among those, the namespace
// that the user has named comes first, and then kube-system.
func (s *Session) rank(w *workload) int {
	rank := 0
	if w.unexpected {
		rank = 2
	} else if w.namespace != s.options.Namespace {
		rank = 1
	}
	if !w.Routes {
		rank += 3
	}
	return rank
}

func (s *Session) addSettingsProblem(format string, args ...any) {
	s.SettingsProblems = append(s.SettingsProblems, fmt.Sprintf(format, args...))
}
