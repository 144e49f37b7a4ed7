package podroutes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// checkPermissions tries each write on each table, and the check's on one instance of each kind.
func (s *survey) checkPermissions(ctx context.Context, r *doctorReport) {
	r.Identity = "an unknown identity"
	stsCtx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	if caller, err := sts.NewFromConfig(s.sdk).GetCallerIdentity(stsCtx, &sts.GetCallerIdentityInput{}); err != nil {
		r.skip("whose permissions are tried", err)
	} else {
		r.Identity = aws.ToString(caller.Arn)
	}

	var sample plan.Change
	var tried []vpc.Action
	for _, node := range s.plan.Nodes {
		if !slices.ContainsFunc(node.Claims, func(c *plan.Claim) bool { return c.Verdict == plan.Granted }) {
			continue
		}
		instance := s.Instances[node.Instance]
		sample = plan.Change{Op: plan.DisableCheck, Instance: instance.ID, Interface: instance.Primary}
		if action := vpc.ActionFor(sample, instance); !slices.Contains(tried, action) {
			tried = append(tried, action)
			s.try(ctx, r, action, sample, instance.ID)
		}
	}
	if len(tried) == 0 {
		r.skip("permissions", errors.New("there is no routable Node to try them with"))
		return
	}

	// No route has this destination, so not even a DryRun that is ignored could remove one.
	address := s.Cluster.CIDRs[0].Addr()
	sample.Destination = netip.PrefixFrom(address, address.BitLen())
	for _, table := range s.plan.Tables {
		sample.Table = table.ID
		for _, action := range []vpc.Action{vpc.CreateRoute, vpc.ReplaceRoute, vpc.DeleteRoute} {
			s.try(ctx, r, action, sample, table.ID)
		}
	}
}

func (s *survey) try(ctx context.Context, r *doctorReport, action vpc.Action, change plan.Change, resource string) {
	_, err := retried(func() (any, error) { return nil, s.ec2.Try(ctx, action, change) })
	if err == nil {
		return
	}
	if vpc.Classify(err) != vpc.Denied {
		r.skip(fmt.Sprintf("permission for ec2:%s on %s", action, resource), err)
		return
	}
	finding := plan.Finding{
		Reason: plan.RouteWriteDenied, Severity: plan.Error, Subject: resource + " " + string(action),
		Message: fmt.Sprintf("%s may not call ec2:%s on %s.", r.Identity, action, resource),
		Remedy:  fmt.Sprintf("If that is the controller's identity, allow ec2:%s on %s in its IAM policy.", action, resource),
	}
	if change.Table != "" {
		finding.Tables = []string{change.Table}
	}
	if action == vpc.ReplaceRoute {
		finding.Severity = plan.Warning
		finding.Message += " It is optional: without it, a route is deleted and created again."
	}
	r.add(finding)
}
