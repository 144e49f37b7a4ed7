package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// credentialsTimeout does not count the time that the user takes to type an MFA code.
const credentialsTimeout = 15 * time.Second

// connectAWS leaves the choice of region to the SDK if nothing else shows it.
func (s *Session) connectAWS(ctx context.Context) (err error) {
	regions, _, _ := s.nodeFacts()
	s.Settings.Region.Offer(s.options.Region, "--region")
	s.Settings.Region.Offer(s.Config.Region(), "the cloud config")
	s.Settings.Region.Offer(commonest(regions), "the Nodes")

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(credentialsTimeout, func() { cancel(fmt.Errorf("there was no answer within %s", credentialsTimeout)) })
	defer deadline.Stop()
	askWithoutDeadline := func() (string, error) {
		deadline.Stop()
		defer deadline.Reset(credentialsTimeout)
		return askMFA()
	}
	// The controller's role is not the user's to assume, so the cloud config is left out.
	s.sdk, err = new(config.Config).AWS(ctx, s.Settings.Region.Value, askWithoutDeadline)
	if err != nil {
		return err
	}
	if s.sdk.Region == "" {
		return fmt.Errorf("%w the region in the cloud config, the Nodes or the AWS configuration%s; set --region", ErrNotFound, s.whyNoInstance())
	}
	s.Settings.Region.Guess(s.sdk.Region, "the AWS configuration")
	s.options.credentials = cmp.Or(s.options.credentials, s.sdk.Credentials)
	s.sdk.Credentials = s.options.credentials
	if _, err := s.sdk.Credentials.Retrieve(ctx); err != nil {
		return fmt.Errorf("found no usable AWS credentials; set AWS_PROFILE or log in (%w)", cmp.Or(context.Cause(ctx), err))
	}
	s.EC2 = s.Config.EC2(s.sdk, "")
	return nil
}

// askMFA uses the process's own streams, as credential helpers do. The SDK's prompt
// would go to standard output, and spoil JSON.
func askMFA() (string, error) {
	fmt.Fprint(os.Stderr, "MFA code: ")
	// Fscanln reads no further than the line, so a later question still finds its answer.
	var code string
	if _, err := fmt.Fscanln(os.Stdin, &code); err != nil {
		fmt.Fprintln(os.Stderr)
		return "", fmt.Errorf("the profile has mfa_serial, and standard input gave no MFA code: %w", err)
	}
	return code, nil
}

// ReadTables reads the VPC's route tables. It makes no new plan.
func (s *Session) ReadTables(ctx context.Context) error {
	tables, err := retried(func() ([]plan.Table, error) { return s.EC2.Tables(ctx) })
	if errors.Is(err, vpc.ErrNoTables) {
		return fmt.Errorf("these credentials see no %s in %s; check AWS_PROFILE, --region and --vpc", s.Cluster.VPC, s.sdk.Region)
	}
	if err == nil {
		s.Tables = tables
	}
	return err
}

// ReadInstances reads those of the instances that are not known yet, as far as it can.
func (s *Session) ReadInstances(ctx context.Context, ids []string) error {
	_, err := retried(func() (any, error) {
		ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return s.Instances[id].ID != "" })
		found, err := s.EC2.AllInstances(ctx, s.Zones(ids))
		maps.Copy(s.Instances, found)
		return nil, err
	})
	return err
}

// ReadNetwork reads the subnets, security groups, network ACLs and transit gateway attachments, as far as it can.
func (s *Session) ReadNetwork(ctx context.Context) {
	// The result keeps the error of each part, so the one that asks for another try is dropped.
	s.Network, _ = retried(func() (network.VPC, error) {
		v := s.EC2.Network(ctx, s.Tables, s.Instances)
		failures := []error{v.SubnetsErr, v.GroupsErr, v.ACLsErr, v.AttachmentsErr, v.PrefixListsErr}
		if i := slices.IndexFunc(failures, transient); i >= 0 {
			return v, failures[i]
		}
		return v, nil
	})
}

// transient reports whether a request that has failed may succeed if it is repeated.
func transient(err error) bool {
	return err != nil && !errors.Is(err, vpc.ErrNoTables) && (vpc.Classify(err) == vpc.Uncertain || vpc.Classify(err) == vpc.Throttled)
}

// retried repeats a request that fails with a transient error, for a few seconds at most.
func retried[T any](request func() (T, error)) (T, error) {
	const first, limit = 100 * time.Millisecond, 2 * time.Second
	start := time.Now()
	for delay := first; ; delay *= 2 {
		result, err := request()
		if !transient(err) || time.Since(start)+delay > limit {
			return result, err
		}
		time.Sleep(delay)
	}
}
