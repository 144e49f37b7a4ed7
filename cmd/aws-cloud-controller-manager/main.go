// Command aws-cloud-controller-manager is the AWS cloud-controller-manager with
// pod routes kept in all of the cluster's route tables.
package main

import (
	"fmt"
	"os"

	"k8s.io/component-base/logs"
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // Registers the Kubernetes client's metrics.
	_ "k8s.io/component-base/metrics/prometheus/version"  // Registers kubernetes_build_info, whose labels the Makefile sets.

	"github.com/multiroute-ccm/multiroute/pkg/provider"
)

func main() {
	logs.InitLogs()
	command, err := provider.NewCommand()
	if err == nil {
		command.SilenceUsage, command.SilenceErrors = true, true
		err = command.Execute()
	}
	logs.FlushLogs()
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}
