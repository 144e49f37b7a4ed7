package diagnose

import (
	"cmp"
	"fmt"

	"github.com/multiroute-ccm/multiroute/pkg/internal/denial"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

// checkPermissions reports the trial writes that EC2 has refused.
func (d *Diagnosis) checkPermissions(s *snapshot.Snapshot) {
	p := s.Permissions
	if p.IdentityErr != nil {
		d.skip("whose permissions are tried", p.IdentityErr.Error())
	}
	if len(p.Trials) == 0 {
		d.skip("permissions", "there is no routable Node to try them with")
	}
	for _, trial := range p.Trials {
		resource := cmp.Or(trial.Table, trial.Instance)
		if trial.Err != nil {
			d.skip(fmt.Sprintf("permission for ec2:%s on %s", trial.Action, resource), trial.Err.Error())
		}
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
		if remedy := denial.Fix(trial.Denial); remedy != "" {
			finding.Fix = remedy
		}
		if trial.Optional {
			finding.Severity = plan.Warning
			finding.Message += " It is optional: without it, a route is deleted and created again."
		}
		d.add(finding)
	}
}
