package discover

import (
	"context"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// tryPermissions tries, with EC2's DryRun, each write on each managed table, and
// the source/destination check's on one instance of each kind.
func (s *Session) tryPermissions(ctx context.Context) {
	stsCtx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	if caller, err := sts.NewFromConfig(s.sdk).GetCallerIdentity(stsCtx, &sts.GetCallerIdentityInput{}); err != nil {
		s.Permissions = &snapshot.Permissions{Identity: "an unknown identity", IdentityFailure: err.Error()}
	} else {
		s.Permissions = &snapshot.Permissions{Identity: aws.ToString(caller.Arn)}
	}

	var sample plan.Change
	var tried []vpc.Action
	for _, node := range s.Plan.Nodes {
		if !slices.ContainsFunc(node.CIDRs, func(c *plan.CIDRStatus) bool { return c.Verdict == plan.Granted }) {
			continue
		}
		sample = plan.Change{Op: plan.DisableCheck, Instance: node.Instance, Interface: node.Interface.ID}
		if action := vpc.ActionFor(sample, s.Instances[node.Instance]); !slices.Contains(tried, action) {
			tried = append(tried, action)
			s.try(ctx, action, sample)
		}
	}
	if len(tried) == 0 {
		return
	}

	// No route has this destination, so not even a DryRun that is ignored could remove one.
	address := s.Cluster.CIDRs[0].Addr()
	sample.Destination = netip.PrefixFrom(address, address.BitLen())
	for _, table := range s.Plan.Tables {
		sample.Table = table.ID
		for _, action := range []vpc.Action{vpc.CreateRoute, vpc.ReplaceRoute, vpc.DeleteRoute} {
			s.try(ctx, action, sample)
		}
	}
}

func (s *Session) try(ctx context.Context, action vpc.Action, change plan.Change) {
	trial := snapshot.Trial{Action: string(action), Table: change.Table, Instance: change.Instance, Optional: action == vpc.ReplaceRoute}
	_, err := retried(func() (any, error) { return nil, s.EC2.Try(ctx, action, change) })
	if err != nil && vpc.Classify(err) == vpc.Denied {
		trial.Denial = err.Error()
	} else if err != nil {
		trial.Failure = err.Error()
	}
	s.Permissions.Trials = append(s.Permissions.Trials, trial)
}
