package loop

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/internal/denial"
	"github.com/multiroute-ccm/multiroute/pkg/internal/phrase"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// clientFix is for a failure that is no table's and no Node's.
const clientFix = "Check the controller's AWS credentials, its clock, and any proxy between it and EC2."

// checksSubject stands in for a table in the findings about source/destination checks, which have none.
const checksSubject = "source/destination check"

// failedRead is a read that keeps failing. what begins a sentence that err ends, and effect is a sentence of its own.
type failedRead struct {
	subject, what string
	err           error
	effect        string
}

func (f failedRead) finding() plan.Finding {
	finding := plan.Finding{
		Reason: plan.ReadFailed, Severity: plan.Error, Subject: f.subject,
		Message: fmt.Sprintf("%s: %v. %s", f.what, f.err, f.effect), Fix: "The read is retried with backoff.",
	}
	switch vpc.Classify(f.err) {
	case vpc.Denied:
		finding.Fix = cmp.Or(denial.Fix(f.err.Error()), "Grant ec2:DescribeRouteTables and ec2:DescribeInstances to the controller's role.")
	case vpc.ClientFailure:
		finding.Fix = clientFix
	default:
	}
	return finding
}

// throttled returns the finding for throttling that lasts.
func throttled(vpcID string, err error) plan.Finding {
	return plan.Finding{
		Reason: plan.Throttled, Severity: plan.Error, Subject: vpcID,
		Message: fmt.Sprintf("Routes are waiting because EC2 is throttling the controller: %v.", err),
		Fix:     "This passes after a burst of new Nodes. If it does not, find the account's other callers of that action in CloudTrail, or ask AWS for a higher rate.",
	}
}

// writesFailed returns, in no order, one finding for each thing to fix: the client, a role that may
// write to none of the managed tables, one table, or the source/destination checks.
func writesFailed(vpcID string, managedTables int, failures []pending) (findings []plan.Finding) {
	deniedTables := map[string]bool{}
	for _, f := range failures {
		if f.Table != "" && f.Class == vpc.Denied {
			deniedTables[f.Table] = true
		}
	}
	deniedEverywhere := managedTables > 1 && len(deniedTables) == managedTables

	byFix := map[findingKey]*plan.Finding{}
	for _, f := range failures {
		key := findingKey{plan.RouteWriteFailed, cmp.Or(f.Table, checksSubject)}
		if f.Class == vpc.Denied {
			key.reason = plan.RouteWriteDenied
		}
		if f.Class == vpc.ClientFailure || f.Class == vpc.Denied && deniedEverywhere {
			key.subject = vpcID
		}
		if byFix[key] == nil {
			message, fix := describeFailure(f, key.subject == vpcID)
			byFix[key] = &plan.Finding{Reason: key.reason, Severity: plan.Error, Subject: key.subject, Message: message, Fix: fix}
		}
		// A failure of the client is nothing that a Node or a table should be blamed for.
		if finding := byFix[key]; f.Class != vpc.ClientFailure {
			finding.Nodes, finding.Tables = withName(finding.Nodes, f.Node), withName(finding.Tables, f.Table)
		}
	}
	for _, finding := range byFix {
		findings = append(findings, *finding)
	}
	return findings
}

// withName adds a name to a sorted list, unless it is empty or there already.
func withName(names []string, name string) []string {
	if i, found := slices.BinarySearch(names, name); !found && name != "" {
		return slices.Insert(names, i, name)
	}
	return names
}

func describeFailure(f pending, everywhere bool) (message, fix string) {
	switch c := f.Change; {
	case f.Class == vpc.ClientFailure:
		return fmt.Sprintf("No write reaches EC2: %v.", f.Err), clientFix
	case everywhere:
		message = fmt.Sprintf("The controller may write to none of the managed route tables: %v.", f.Err)
		fix = "Grant ec2:CreateRoute, ec2:DeleteRoute and ec2:ModifyInstanceAttribute to the controller's role."
	case c.Op == plan.DisableCheck:
		message = fmt.Sprintf("The source/destination check of %s (instance %s, Node %s) cannot be turned off: %v.", c.Interface, c.Instance, c.Node, f.Err)
		fix = "Grant that action to the controller's role, or turn it off when the instance is launched. " +
			"An instance with several interfaces needs ec2:ModifyNetworkInterfaceAttribute."
	default:
		message = fmt.Sprintf("Cannot %s route %s in %s: %v.", c.Op, c.Destination, c.Table, f.Err)
		fix = "Grant ec2:CreateRoute and ec2:DeleteRoute on it to the controller's role (under kops, tag it KubernetesCluster). " +
			"If it needs no pod routes, list it in [Routes] ExcludeTableID."
	}
	if f.Class != vpc.Denied {
		return message, "It is retried with backoff."
	}
	return message, cmp.Or(denial.Fix(f.Err.Error()), fix)
}

func conditionContested(names []string) plan.Finding {
	return plan.Finding{
		Reason: plan.ConditionContested, Severity: plan.Error, Subject: "NetworkUnavailable", Nodes: names,
		Message: fmt.Sprintf("Something keeps clearing the NetworkUnavailable condition of %s, so pods may start there before the routes are ready.", phrase.Named("Node", names)),
		Fix: "Register Nodes with the startup taint. Under Cilium, also upgrade its chart with " +
			"`--set operator.setNodeNetworkStatus=false --set-string extraConfig.set-cilium-is-up-condition=false`. " +
			"To leave the condition to the CNI, set HoldNodes = false under [Routes].",
	}
}

// nodeUpdatesFailed returns at most one finding for the conditions, and one for the taint.
func nodeUpdatesFailed(ofConditions, ofTaint []nodes.Failure) (findings []plan.Finding) {
	add := func(failures []nodes.Failure, subject, format, fix string) {
		if len(failures) == 0 {
			return
		}
		finding := plan.Finding{Reason: plan.NodeUpdateFailed, Severity: plan.Error, Subject: subject, Fix: fix}
		for _, f := range failures {
			finding.Nodes = append(finding.Nodes, f.Name)
		}
		finding.Message = fmt.Sprintf(format, phrase.Named("Node", finding.Nodes), failures[0].Err)
		if errors.Is(failures[0].Err, nodes.ErrTaintReturns) {
			finding.Fix = "Find the controller or webhook that adds the taint, and have it do so only when a Node registers."
		}
		findings = append(findings, finding)
	}
	add(ofConditions, "conditions", "The conditions of %s cannot be set: %v.", "The controller needs to reach the API server, and permission to patch nodes/status.")
	add(ofTaint, "taint", "The startup taint of %s cannot be removed: %v.",
		"Let the controller patch Nodes, and check any webhook for them; or register them without the taint. To remove it by hand: `kubectl podroutes release`")
	return findings
}
