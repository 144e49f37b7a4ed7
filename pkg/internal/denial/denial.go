// Package denial tells, from the text of EC2's refusal, whether granting the action
// to the caller's role would help. The controller and the plugin share it.
package denial

import "strings"

// policies are the kinds of policy that outrank a role's own grants, each with the words
// by which AWS names it. A refusal ends with "because no KIND allows the ACTION action"
// or "with an explicit deny in a KIND", and names one kind even if several refuse.
var policies = []struct{ words, fix string }{
	{"service control policy", "a service control policy of the AWS organization forbids it. Ask the organization's administrator to exempt the role."},
	{"resource control policy", "a resource control policy of the AWS organization forbids it. Ask the organization's administrator to exempt the role."},
	{"permissions boundary", "the role's permissions boundary forbids it. Allow the action in that boundary."},
	{"session policy", "the policy of the role's session forbids it. Allow the action where the role is assumed."},
	{"vpc endpoint policy", "the policy of the VPC endpoint for EC2 forbids it. Allow the action in that endpoint's policy."},
	{"explicit deny", "a policy denies it explicitly, which outranks every grant. Remove or narrow that Deny statement."},
}

// Fix returns what to do about a refusal that no grant can end. It returns "" if
// a grant may help, which includes a refusal that does not give its cause.
func Fix(refusal string) string {
	refusal = strings.ToLower(refusal)
	for _, policy := range policies {
		if strings.Contains(refusal, policy.words) {
			return "No grant to the role can help: " + policy.fix
		}
	}
	return ""
}
