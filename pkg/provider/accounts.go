package provider

import (
	"context"
	"fmt"
	"sync/atomic"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

// Kubernetes' own service accounts, which a manager acts as with --use-service-account-credentials.
// kops allows no token for a new name. Only nodeController may change taints and list pods.
const (
	routeController = "route-controller"
	nodeController  = "node-controller"
)

// nodeAccount removes taints and lists pods, as node-controller or as the manager's own account.
type nodeAccount struct {
	// NodeInterface belongs to own, the manager's own account.
	typedv1.NodeInterface
	own typedv1.CoreV1Interface
	// build returns a client for node-controller. It is nil without --use-service-account-credentials.
	build func() (*typedv1.CoreV1Client, error)
	built atomic.Pointer[typedv1.CoreV1Client]
}

func (a *nodeAccount) Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (*v1.Node, error) {
	client, err := a.client(ctx)
	if err != nil {
		return nil, err
	}
	return client.Nodes().Patch(ctx, name, kind, patch, options, subresources...)
}

// listPods tries the manager's own account first, since that is the one that the chart allows.
func (a *nodeAccount) listPods(ctx context.Context, node string) (plan.NodePods, error) {
	pods, err := podcidr.NewPodLister(a.own)(ctx, node)
	if !pods.Forbidden || a.build == nil {
		return pods, err
	}
	client, err := a.client(ctx)
	if err != nil {
		return plan.NodePods{}, err
	}
	return podcidr.NewPodLister(client)(ctx, node)
}

// client returns node-controller's client, or the manager's own if it may not have that token.
//
// A manager that runs only routes need not be allowed the token. So nothing is asked until the
// client is needed, and the permission is tried first: the library's client meets a refusal with
// seconds of retries that cannot be cancelled, and several log lines, on every request.
func (a *nodeAccount) client(ctx context.Context) (typedv1.CoreV1Interface, error) {
	if a.build == nil {
		return a.own, nil
	}
	if client := a.built.Load(); client != nil {
		return client, nil
	}
	_, err := a.own.ServiceAccounts(metav1.NamespaceSystem).CreateToken(ctx, nodeController, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	// NotFound shows that the request was allowed. The library creates the account.
	if err == nil || apierrors.IsNotFound(err) {
		var client *typedv1.CoreV1Client
		if client, err = a.build(); err == nil {
			a.built.Store(client)
			return client, nil
		}
	}
	if apierrors.IsForbidden(err) {
		return a.own, nil
	}
	return nil, fmt.Errorf("getting the token of %s: %w", nodeController, err)
}
