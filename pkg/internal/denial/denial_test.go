package denial

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFix(t *testing.T) {
	const refusal = "ec2:CreateRoute: UnauthorizedOperation: You are not authorized to perform this operation. " +
		"User: arn:aws:sts::111122223333:assumed-role/ccm/i-1 is not authorized to perform: ec2:CreateRoute " +
		"on resource: arn:aws:ec2:eu-west-1:111122223333:route-table/rtb-1 "
	for cause, want := range map[string]string{
		"with an explicit deny in a service control policy":                   "organization's administrator",
		"due to an explicit deny in a Service Control Policy":                 "organization's administrator",
		"because no service control policy allows the ec2:CreateRoute action": "organization's administrator",
		"with an explicit deny in a resource control policy":                  "resource control policy",
		"because no permissions boundary allows the ec2:CreateRoute action":   "in that boundary",
		"with an explicit deny in a session policy":                           "where the role is assumed",
		"because no VPC endpoint policy allows the ec2:CreateRoute action":    "endpoint's policy",
		"with an explicit deny in an identity-based policy":                   "Deny statement",
	} {
		require.Contains(t, Fix(refusal+cause), "No grant", cause)
		require.Contains(t, Fix(refusal+cause), want, cause)
	}
	require.Empty(t, Fix(refusal+"because no identity-based policy allows the ec2:CreateRoute action"))
	require.Empty(t, Fix("UnauthorizedOperation: You are not authorized to perform this operation"))
}
