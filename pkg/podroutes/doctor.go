package podroutes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

type doctorReport struct {
	Settings settings       `json:"settings"`
	Findings []plan.Finding `json:"findings"`
	Skipped  []skipped      `json:"skipped"`
	// Identity is the ARN whose permissions were tried.
	Identity string `json:"identity,omitempty"`
}

// skipped is a check that could not run. It is neither a pass nor a failure.
type skipped struct {
	Check string `json:"check"`
	Why   string `json:"why"`
}

func (r *doctorReport) add(f plan.Finding) { r.Findings = append(r.Findings, f) }

func (r *doctorReport) skip(check string, why error) {
	r.Skipped = append(r.Skipped, skipped{check, why.Error()})
}

func doctorCommand(o *options) *cobra.Command {
	var permissions bool
	command := &cobra.Command{
		Use:   "doctor",
		Short: "List everything that is wrong, worst first, with remedies",
		Example: `  kubectl podroutes doctor

  # With the controller's role, see whether it may write
  AWS_PROFILE=ccm kubectl podroutes doctor --check-permissions`,
		Args: cobra.NoArgs,
		RunE: o.surveyed(func(ctx context.Context, s *survey, _ []string) error {
			r := &doctorReport{Settings: s.settings, Findings: orEmpty(s.findings()), Skipped: []skipped{}}
			if s.instancesErr != nil {
				r.skip("routes to some instances", s.instancesErr)
			}
			s.checkUnusedTables(r)
			s.checkSecurityGroups(ctx, r)
			s.checkController(ctx, r)
			if permissions {
				s.checkPermissions(ctx, r)
			}
			plan.SortFindings(r.Findings)
			return cmp.Or(o.print(r, func(p *page) { r.write(p, s) }), verdict(r.Findings))
		}),
	}
	command.Flags().BoolVar(&permissions, "check-permissions", false, "Try the controller's writes with EC2's DryRun, as your own AWS identity")
	return command
}

func (r *doctorReport) write(p *page, s *survey) {
	errorCount := writeFindings(p, r.Findings)
	for _, skip := range r.Skipped {
		p.item(yellow, "SKIPPED  ", skip.Check+": "+skip.Why)
		p.end()
	}
	if r.Identity != "" {
		p.item(plain, "", "Permissions were tried as "+r.Identity+", which may not be the controller's identity.")
	}
	p.item(plain, "", fmt.Sprintf("Checked %s in %s: %s, %s, %s skipped.", count(len(s.plan.Nodes), "Node"), count(len(s.plan.Tables), "table"),
		count(errorCount, "error"), count(len(r.Findings)-errorCount, "warning"), count(len(r.Skipped), "check")))
}

func writeFindings(p *page, findings []plan.Finding) (errorCount int) {
	for _, f := range findings {
		c := yellow
		if isError(f) {
			c = red
			errorCount++
		}
		p.item(c, fmt.Sprintf("%-9s", strings.ToUpper(string(f.Severity))), string(f.Reason)+": "+f.Message)
		p.item(plain, "    Fix: ", f.Remedy)
		p.end()
	}
	return errorCount
}

func (s *survey) checkUnusedTables(r *doctorReport) {
	for _, table := range s.plan.Tables {
		switch {
		case len(s.subnetsOf(table.Table)) > 0:
		case table.Main && s.subnetsErr != nil:
			r.skip("whether a subnet uses the main table "+table.ID, s.subnetsErr)
		default:
			r.add(plan.Finding{
				Reason: routeTableUnused, Severity: plan.Warning, Subject: table.ID, Tables: []string{table.ID},
				Message: fmt.Sprintf("Route table %s is managed, but no subnet uses it.", table.ID),
				Remedy:  fmt.Sprintf("Associate the subnet that it is meant for, or add ExcludeTableID = %s under [Routes].", table.ID),
			})
		}
	}
}

// checkSecurityGroups looks for a rule with the cluster CIDR as its source. One
// whose source is a security group does not match pod addresses.
func (s *survey) checkSecurityGroups(ctx context.Context, r *doctorReport) {
	const check = "security groups"
	groups, err := retried(func() (map[string]vpc.SecurityGroup, error) { return s.ec2.SecurityGroups(ctx, s.api) })
	if err != nil {
		r.skip(check, err)
		return
	}
	for _, cidr := range s.Cluster.CIDRs {
		nodesBySet := map[string][]string{}
		for _, node := range s.plan.Nodes {
			if slices.ContainsFunc(node.Claims, func(c *plan.Claim) bool { return c.Verdict == plan.Granted && cidr.Overlaps(c.CIDR) }) {
				set := strings.Join(slices.Sorted(slices.Values(s.Instances[node.Instance].SecurityGroups)), ", ")
				nodesBySet[set] = append(nodesBySet[set], node.Name)
			}
		}
		for _, set := range slices.Sorted(maps.Keys(nodesBySet)) {
			ids := strings.Split(set, ", ")
			switch admitted, err := admits(groups, ids, cidr); {
			case admitted:
			case err != nil:
				r.skip(check+" of "+some(nodesBySet[set]), err)
			default:
				r.add(closedFinding(ids, nodesBySet[set], cidr))
			}
		}
	}
}

func admits(groups map[string]vpc.SecurityGroup, ids []string, cidr netip.Prefix) (admitted bool, err error) {
	for _, id := range ids {
		group, visible := groups[id]
		switch {
		case plan.Cluster{CIDRs: group.CIDRs}.Contains(cidr):
			return true, nil
		case !visible:
			err = fmt.Errorf("security group %q cannot be seen", id)
		case len(group.PrefixLists) > 0:
			err = fmt.Errorf("%s admits %s, whose entries are not read", id, some(group.PrefixLists))
		}
	}
	return false, err
}

func closedFinding(groups, nodes []string, cidr netip.Prefix) plan.Finding {
	source := fmt.Sprintf("IpRanges=[{CidrIp=%s}]", cidr)
	if plan.FamilyOf(cidr) == plan.IPv6 {
		source = fmt.Sprintf("Ipv6Ranges=[{CidrIpv6=%s}]", cidr)
	}
	return plan.Finding{
		Reason: securityGroupClosed, Severity: plan.Warning, Subject: strings.Join(groups, ",") + " " + cidr.String(), Nodes: nodes, Destination: cidr,
		Message: fmt.Sprintf("No rule of %s admits the cluster CIDR %s, so %s may drop traffic from pods.", strings.Join(groups, ", "), cidr, some(nodes)),
		Remedy:  fmt.Sprintf("Admit it: `aws ec2 authorize-security-group-ingress --group-id %s --ip-permissions 'IpProtocol=-1,%s'`", groups[0], source),
	}
}

func (s *survey) checkController(ctx context.Context, r *doctorReport) {
	switch running, evidence, err := s.controller(ctx); {
	case err != nil:
		r.skip("whether a controller is running", err)
	case !running:
		r.add(plan.Finding{
			Reason: noController, Severity: plan.Warning, Subject: s.Cluster.ID,
			Message: "No controller seems to be keeping the routes: " + evidence + ".",
			Remedy:  "Run Multiroute with --configure-cloud-routes=true and DryRun = false. If it is installed, read its pods' logs.",
		})
	}
}
