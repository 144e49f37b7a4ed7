package report

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/nodes"
	"github.com/multiroute-ccm/multiroute/pkg/internal/denial"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// clientRemedy is for a fault that is no table's and no Node's.
const clientRemedy = "Check the controller's AWS credentials, its clock, and any proxy between it and EC2."

// checksSubject stands in for a table in the findings about the checks, which have none.
const checksSubject = "source/destination check"

// FailedRead is a read that keeps failing.
type FailedRead struct {
	Subject string
	// What begins a sentence that Err ends, and Effect is a sentence of its own.
	What, Effect string
	Err          error
}

// ReadFailed returns the finding for a read that keeps failing.
func ReadFailed(f FailedRead) plan.Finding {
	finding := plan.Finding{
		Reason: plan.ReadFailed, Severity: plan.Error, Subject: f.Subject,
		Message: fmt.Sprintf("%s: %v. %s", f.What, f.Err, f.Effect), Fix: "The read is retried with backoff.",
	}
	switch vpc.Classify(f.Err) {
	case vpc.Denied:
		finding.Fix = cmp.Or(denial.Fix(f.Err.Error()), "Grant ec2:DescribeRouteTables and ec2:DescribeInstances to the controller's role.")
	case vpc.ClientFailure:
		finding.Fix = clientRemedy
	default:
	}
	return finding
}

// Throttled returns the finding for throttling that lasts.
func Throttled(vpcID string, err error) plan.Finding {
	return plan.Finding{
		Reason: plan.Throttled, Severity: plan.Error, Subject: vpcID,
		Message: fmt.Sprintf("Routes are waiting because EC2 is throttling the controller: %v.", err),
		Fix:     "This passes after a burst of new Nodes. If it does not, find the account's other callers of that action in CloudTrail, or ask AWS for a higher rate.",
	}
}

// FailedWrite is a change that keeps failing.
type FailedWrite struct {
	Change *plan.Change
	Err    error
	Class  vpc.Class
}

// WritesFailed returns one finding for each thing to mend: the client, a role that may
// write to none of the managed tables, one table, or the source/destination checks.
func WritesFailed(vpcID string, policy plan.Policy, managedTables int, failures []FailedWrite) []plan.Finding {
	deniedTables := map[string]bool{}
	for _, f := range failures {
		if f.Change.Table != "" && f.Class == vpc.Denied {
			deniedTables[f.Change.Table] = true
		}
	}
	deniedEverywhere := managedTables > 1 && len(deniedTables) == managedTables

	var findings []plan.Finding
	type key struct {
		reason  plan.Reason
		subject string
	}
	index := map[key]int{}
	for _, f := range failures {
		class := f.Class
		k := key{plan.RouteWriteFailed, cmp.Or(f.Change.Table, checksSubject)}
		if class == vpc.Denied {
			k.reason = plan.RouteWriteDenied
		}
		if class == vpc.ClientFailure || class == vpc.Denied && deniedEverywhere {
			k.subject = vpcID
		}
		i, known := index[k]
		if !known {
			i, index[k] = len(findings), len(findings)
			finding := plan.Finding{Reason: k.reason, Severity: plan.Error, Subject: k.subject}
			finding.Message, finding.Fix = describeFailure(f, policy, k.subject == vpcID)
			if class == vpc.Denied {
				finding.Fix = cmp.Or(denial.Fix(f.Err.Error()), finding.Fix)
			}
			findings = append(findings, finding)
		}
		// A fault of the client is nothing that a Node or a table should be blamed for.
		if class != vpc.ClientFailure {
			findings[i].Nodes = appendNew(findings[i].Nodes, f.Change.Node)
			findings[i].Tables = appendNew(findings[i].Tables, f.Change.Table)
		}
	}
	for i := range findings {
		slices.Sort(findings[i].Tables)
		findings[i].Tables = slices.Compact(findings[i].Tables)
	}
	return findings
}

// appendNew appends a name unless it is empty or repeats the last. A plan keeps each Node's changes together.
func appendNew(names []string, name string) []string {
	if name == "" || len(names) > 0 && names[len(names)-1] == name {
		return names
	}
	return append(names, name)
}

func describeFailure(f FailedWrite, policy plan.Policy, everywhere bool) (message, remedy string) {
	c, class := f.Change, f.Class
	switch {
	case class == vpc.ClientFailure:
		return fmt.Sprintf("No write reaches EC2: %v.", f.Err), clientRemedy
	case everywhere:
		return fmt.Sprintf("The controller may write to none of the managed route tables: %v.", f.Err),
			"Grant ec2:CreateRoute, ec2:DeleteRoute and ec2:ModifyInstanceAttribute to the controller's role."
	case c.Op == plan.DisableCheck:
		message = fmt.Sprintf("The source/destination check of %s (instance %s, Node %s) cannot be turned off: %v.", c.Interface, c.Instance, c.Node, f.Err)
		remedy = "Grant that action to the controller's role, or turn the check off when the instance is launched. " +
			"An instance with several interfaces needs ec2:ModifyNetworkInterfaceAttribute."
	default:
		message = fmt.Sprintf("Cannot %s route %s in %s: %v.", c.Op, c.Destination, c.Table, f.Err)
		remedy = "Grant ec2:CreateRoute and ec2:DeleteRoute on it to the controller's role (under kops, tag it KubernetesCluster)."
		if !policy.NoConfigKeys {
			remedy += " If it needs no pod routes, list it in [Routes] ExcludeTableID."
		}
	}
	if class != vpc.Denied {
		remedy = "It is retried with backoff."
	}
	return message, remedy
}

// ConditionContested returns the finding for Nodes whose hold something keeps clearing.
func ConditionContested(policy plan.Policy, nodes []string) plan.Finding {
	finding := plan.Finding{
		Reason: plan.ConditionContested, Severity: plan.Error, Subject: "NetworkUnavailable", Nodes: nodes,
		Message: fmt.Sprintf("Something keeps clearing the NetworkUnavailable condition of %s, so pods may start there before the routes are ready.", nodesPhrase(nodes)),
		Fix:     "Register Nodes with the startup taint. Under Cilium, also set operator.setNodeNetworkStatus=false.",
	}
	if !policy.NoConfigKeys {
		finding.Fix += " To leave the condition to the CNI, set HoldNodes = false under [Routes]."
	}
	return finding
}

// NodeUpdatesFailed returns at most one finding for the conditions, and one for the taint.
func NodeUpdatesFailed(ofConditions, ofTaint []nodes.Failure) (findings []plan.Finding) {
	add := func(failures []nodes.Failure, subject, format, remedy string) {
		if len(failures) == 0 {
			return
		}
		finding := plan.Finding{Reason: plan.NodeUpdateFailed, Severity: plan.Error, Subject: subject, Fix: remedy}
		for _, f := range failures {
			finding.Nodes = append(finding.Nodes, f.Name)
		}
		finding.Message = fmt.Sprintf(format, nodesPhrase(finding.Nodes), failures[0].Err)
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

func nodesPhrase(names []string) string {
	if len(names) == 1 {
		return "Node " + names[0]
	}
	return fmt.Sprintf("Node %s and %d more", names[0], len(names)-1)
}
