// Command kubectl-podroutes is the kubectl plugin that shows, checks and explains pod routes.
package main

import (
	"context"
	"os"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // Supports the kubeconfigs that kubectl does.

	"github.com/multiroute-ccm/multiroute/pkg/podroutes"
)

func main() {
	os.Exit(podroutes.Main(context.Background(), os.Args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}
