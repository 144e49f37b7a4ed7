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
	"k8s.io/client-go/rest"
	appconfig "k8s.io/cloud-provider/app/config"
)

// nodeController is the identity that may change a Node's taints, in Kubernetes'
// built-in roles and in those of upstream's chart and kops. The route controller's may not.
const nodeController = "node-controller"

// taintClient returns the client that removes the startup taint.
func (s *startup) taintClient(cfg *appconfig.CompletedConfig) (typedv1.NodeInterface, error) {
	own, err := s.nodePatchClient(rest.AddUserAgent(rest.CopyConfig(cfg.Kubeconfig), nodeController))
	if err != nil || !cfg.ComponentConfig.KubeCloudShared.UseServiceAccountCredentials {
		return own, err
	}
	return &asNodeController{
		NodeInterface: own,
		accounts:      cfg.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem),
		build: func() (typedv1.NodeInterface, error) {
			config, err := cfg.ClientBuilder.Config(nodeController)
			if err != nil {
				return nil, err
			}
			return s.nodePatchClient(config)
		},
	}, nil
}

// asNodeController patches Nodes with the node controller's token, or as the
// manager's own account if that may not have the token.
//
// A manager that runs only routes need not be allowed either, and must run all the
// same. So nothing is asked before the first taint is to be removed, and the
// permission is tried first: the library's client meets a refusal with seconds of
// retries that cannot be cancelled, and several log lines, on every request.
type asNodeController struct {
	// NodeInterface is the manager's own account.
	typedv1.NodeInterface
	accounts typedv1.ServiceAccountInterface
	build    func() (typedv1.NodeInterface, error)
	built    atomic.Pointer[typedv1.NodeInterface]
}

func (a *asNodeController) Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (*v1.Node, error) {
	client, err := a.client(ctx)
	if err != nil {
		return nil, fmt.Errorf("getting the token of %s: %w", nodeController, err)
	}
	return client.Patch(ctx, name, kind, patch, options, subresources...)
}

func (a *asNodeController) client(ctx context.Context) (typedv1.NodeInterface, error) {
	if client := a.built.Load(); client != nil {
		return *client, nil
	}
	_, err := a.accounts.CreateToken(ctx, nodeController, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	// NotFound shows that the request was allowed. The library creates the account.
	if err == nil || apierrors.IsNotFound(err) {
		var client typedv1.NodeInterface
		if client, err = a.build(); err == nil {
			a.built.Store(&client)
			return client, nil
		}
	}
	if apierrors.IsForbidden(err) {
		return a.NodeInterface, nil
	}
	return nil, err
}
