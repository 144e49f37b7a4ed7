package diagnose

import (
	"cmp"
	"fmt"

	"github.com/multiroute-ccm/multiroute/pkg/internal/denial"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// checkPermissions reports the trial writes that EC2 has refused.
func (r *report) checkPermissions(s *snapshot.Snapshot) {
	p := s.Permissions
	r.skip("whose permissions are tried", p.IdentityFailure)
	if len(p.Trials) == 0 {
		r.skip("permissions", "there is no routable Node to try them with")
	}
	for _, trial := range p.Trials {
		resource := cmp.Or(trial.Table, trial.Instance)
		r.skip(fmt.Sprintf("permission for ec2:%s on %s", trial.Action, resource), trial.Failure)
		if trial.Denial == "" {
			continue
		}
		finding := plan.Finding{
			Reason: plan.RouteWriteDenied, Severity: plan.Error, Subject: resource + " " + trial.Action,
			Message: fmt.Sprintf("%s may not call ec2:%s on %s.", p.Identity, trial.Action, resource),
			Fix:     fmt.Sprintf("If that is the controller's identity, allow ec2:%s on %s in its IAM policy.", trial.Action, resource),
		}
		if trial.Table != "" {
			finding.Tables = []string{trial.Table}
			finding.Fix += offerTags(s, trial.Table)
		}
		finding.Fix = cmp.Or(denial.Fix(trial.Denial), finding.Fix)
		if trial.Optional {
			finding.Severity = plan.Warning
			finding.Message += " It is optional: without it, a route is deleted and created again."
		}
		r.add(finding)
	}
}
