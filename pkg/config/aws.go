package config

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/middleware"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/cloud-provider-aws/pkg/services"

	"github.com/multiroute-ccm/multiroute/pkg/internal/version"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

// refreshEarly has temporary credentials renewed just before they expire, so that none
// expires while a request is on its way. The SDK drops them at that time even if it
// cannot get new ones, so a longer margin would only make an outage of STS ours sooner.
func refreshEarly(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 30 * time.Second }

// AWS returns the SDK's usual configuration, with [Global] RoleARN assumed. An
// empty region leaves the choice to the SDK.
//
// askMFA returns the code for a profile that has mfa_serial. If it is nil, such a profile is an error.
func (c *Config) AWS(ctx context.Context, region string, askMFA func() (string, error)) (aws.Config, error) {
	// A refresh of credentials outlives the deadline of the request that began it, so it needs its own.
	client := awshttp.NewBuildableClient().WithTimeout(30 * time.Second)
	sdk, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(region), awsconfig.WithHTTPClient(client),
		awsconfig.WithCredentialsCacheOptions(refreshEarly),
		awsconfig.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) { o.TokenProvider = askMFA }))
	if err != nil {
		return aws.Config{}, fmt.Errorf("loading the AWS configuration: %w", err)
	}
	sdk.APIOptions = append(sdk.APIOptions, middleware.AddUserAgentKeyValue("multiroute", version.Multiroute()))
	if global := c.Upstream.Global; global.RoleARN != "" {
		sts, err := services.NewStsClient(ctx, sdk.Region, global.RoleARN, global.SourceARN)
		if err != nil {
			return aws.Config{}, fmt.Errorf("preparing to assume %s: %w", global.RoleARN, err)
		}
		sdk.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts, global.RoleARN), refreshEarly)
	}
	return sdk, nil
}

// EC2 returns a client that honours [ServiceOverride].
func (c *Config) EC2(sdk aws.Config, vpcID string) *vpc.Client {
	options := append(c.Upstream.GetEC2EndpointOpts(sdk.Region), ec2.WithEndpointResolverV2(c.Upstream.GetCustomEC2Resolver()))
	return vpc.NewClient(ec2.NewFromConfig(sdk, options...), vpcID)
}
