package podcidr

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

func readFailed(source Source, err error) plan.Finding {
	remedy := "Check that the API server is healthy. Until it answers, Nodes keep the ranges that they were last seen with."
	switch {
	case apierrors.IsNotFound(err):
		remedy = fmt.Sprintf("Its CRDs are not installed. Install the CNI, or correct PodCIDRSource = %s. No route is removed in the meantime.", source)
	case apierrors.IsForbidden(err):
		remedy = "Grant list and watch on that resource; the chart does when PodCIDRSource is set. No route is removed in the meantime."
	}
	return plan.Finding{
		Reason: plan.ReadFailed, Severity: plan.Error, Subject: "PodCIDRSource " + string(source),
		Message: fmt.Sprintf("The Nodes' pod ranges cannot be read from %s: %v.", source, err), Fix: remedy,
	}
}
