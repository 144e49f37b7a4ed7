package discover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// listControllers returns the cloud-controller-managers that may serve the cluster: first those in the namespace
// that the user has named, then those in kube-system, and then the others. The error says why it may have missed one.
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

// findController chooses the workload whose settings are used: the first with routes on, or else the first.
func (s *Session) findController(ctx context.Context) {
	found, err := s.listControllers(ctx)
	withRoutes := slices.IndexFunc(found, func(w *workload) bool { return w.Routes })
	// Few users may list everything, which does not matter once the one that keeps routes is found.
	if withRoutes < 0 {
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
	best := found[max(withRoutes, 0)]
	s.controller = best

	rivals := []string{best.Name}
	for _, w := range found {
		sameCIDR := s.options.ClusterCIDR != "" || w.clusterCIDR == best.clusterCIDR
		sameConfig := s.options.CloudConfig != "" || w.configText == best.configText && (w.configErr == nil) == (best.configErr == nil)
		asLikely := w.Routes == best.Routes && (w.namespace == best.namespace || w.unexpected && best.unexpected)
		if asLikely && (!sameCIDR || !sameConfig) {
			rivals = append(rivals, w.Name)
		}
	}
	if len(rivals) > 1 {
		s.addSettingsProblem("several controllers have different settings (%s); set --namespace, or --cloud-config and --cluster-cidr", phrase.Some(rivals))
	}
}

func (s *Session) addSettingsProblem(format string, args ...any) {
	s.SettingsProblems = append(s.SettingsProblems, fmt.Sprintf(format, args...))
}

// ControllerImage returns the controller's image, its namespace, and the secrets there with
// which it is pulled. If no controller was found, it returns only the namespace kube-system.
func (s *Session) ControllerImage(ctx context.Context) (image, namespace string, secrets []v1.LocalObjectReference) {
	w := s.controller
	if w == nil {
		return "", metav1.NamespaceSystem, nil
	}
	secrets = w.pod.ImagePullSecrets
	// A pod that names no secret gets those of its service account. If that cannot be read, a failed pull will say so.
	account, err := s.Kube.CoreV1().ServiceAccounts(w.namespace).Get(ctx, cmp.Or(w.pod.ServiceAccountName, "default"), metav1.GetOptions{})
	if err == nil && len(secrets) == 0 {
		secrets = account.ImagePullSecrets
	}
	return w.container.Image, w.namespace, secrets
}
