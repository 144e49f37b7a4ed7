package routes

import (
	"fmt"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// findings returns one finding for each table, and each instance's check, that
// writes keep failing for. A full table is reported by the plan.
func (f *faults) findings(result *plan.Result, now time.Time) []plan.Finding {
	var findings []plan.Finding
	index := map[findingKey]int{}
	for _, change := range result.Changes {
		err := f.stuck(change, now)
		if err == nil || vpc.Classify(err) == vpc.TableFull {
			continue
		}
		finding := writeFinding(change, err)
		i, known := index[findingKeyOf(finding)]
		if !known {
			i = len(findings)
			index[findingKeyOf(finding)] = i
			findings = append(findings, finding)
		}
		if change.Node != "" && !slices.Contains(findings[i].Nodes, change.Node) {
			findings[i].Nodes = append(findings[i].Nodes, change.Node)
		}
	}
	return findings
}

func writeFinding(change plan.Change, err error) plan.Finding {
	finding := plan.Finding{Reason: plan.RouteWriteFailed, Severity: plan.Error, Remedy: "It is retried with backoff."}
	denied := vpc.Classify(err) == vpc.Denied
	if denied {
		finding.Reason = plan.RouteWriteDenied
	}

	if change.Op == plan.DisableCheck {
		finding.Subject = change.Instance
		finding.Message = fmt.Sprintf("The source/destination check of %s (instance %s, Node %s) cannot be turned off: %v.",
			change.Interface, change.Instance, change.Node, err)
		if denied {
			finding.Remedy = "Grant that action to the controller's role, or turn the check off when the instance is launched. " +
				"An instance with several interfaces needs ec2:ModifyNetworkInterfaceAttribute."
		}
		return finding
	}
	finding.Subject, finding.Tables = change.Table, []string{change.Table}
	finding.Message = fmt.Sprintf("Cannot %s route %s in %s: %v.", change.Op, change.Destination, change.Table, err)
	if denied {
		finding.Remedy = "Grant ec2:CreateRoute and ec2:DeleteRoute on it to the controller's role (under kops, tag it KubernetesCluster), " +
			"or list it in [Routes] ExcludeTableID."
	}
	return finding
}
