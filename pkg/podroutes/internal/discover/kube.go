package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

const (
	// reachTimeout is how long a cluster gets to show that it is there.
	reachTimeout   = 7 * time.Second
	requestTimeout = time.Minute
	// requestsPerSecond is well above client-go's default, at which paging through a large cluster's pods is slow.
	requestsPerSecond = 300
)

// Connect returns the cluster that kubectl's flags name, once it has answered.
func Connect(ctx context.Context, flags *genericclioptions.ConfigFlags) (*Kube, error) {
	loader := flags.ToRawKubeConfigLoader()
	rest, err := loader.ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	// With no kubeconfig, the loader falls back to localhost:8080.
	raw, _ := loader.RawConfig()
	if len(raw.Clusters) == 0 && *flags.APIServer == "" && rest.Host == clientcmd.ClusterDefaults.Server {
		return nil, errors.New("no cluster is configured; set --kubeconfig or KUBECONFIG")
	}
	rest.Timeout = cmp.Or(rest.Timeout, requestTimeout)
	rest.QPS, rest.Burst = requestsPerSecond, requestsPerSecond

	typed, typedErr := kubernetes.NewForConfig(rest)
	untyped, untypedErr := dynamic.NewForConfig(rest)
	cni, cniErr := podcidr.NewClient(rest)
	namespace, _, namespaceErr := loader.Namespace()
	if err := cmp.Or(typedErr, untypedErr, cniErr, namespaceErr); err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	// A credential plugin may be waiting for the user to log in.
	if rest.ExecProvider == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, reachTimeout)
		defer cancel()
	}
	if _, err := typed.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return nil, fmt.Errorf("cannot list the Nodes of the cluster at %s: %w", rest.Host, err)
	}
	return &Kube{Interface: typed, Dynamic: untyped, CNI: cni, Namespace: namespace}, nil
}
