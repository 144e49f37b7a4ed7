package vpc

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/auth"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	// minSkew is the smallest error of the clock that can explain a refusal. EC2
	// tolerates five minutes.
	minSkew = time.Minute
	// renewalInterval keeps credentials that EC2 goes on refusing from being
	// fetched again for every request.
	renewalInterval = 30 * time.Second
)

// signing keeps a Client's requests acceptable to EC2.
//
// The SDK's own correction of a wrong clock cannot be used. It learns the error only
// on the third attempt at one request, and it keeps that error once the clock has been
// set right. A write, which is sent only once, would be refused from then on.
type signing struct {
	mu sync.Mutex
	// skew is how far EC2's clock is ahead of ours.
	skew time.Duration
	// credentials is the cache that the last request was signed from, if it has one.
	credentials *aws.CredentialsCache
	renewed     time.Time
}

// configure sets one request's options, and returns the skew that it will be signed with.
func (s *signing) configure(o *ec2.Options) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o.Credentials == nil {
		return 0
	}
	s.credentials, _ = o.Credentials.(*aws.CredentialsCache)
	o.Credentials = markedCredentials{o.Credentials}
	if s.skew != 0 {
		// The list is shared with every other request.
		o.AuthSchemes = slices.Clone(o.AuthSchemes)
		for i, scheme := range o.AuthSchemes {
			if scheme.SchemeID() == auth.SchemeIDSigV4 {
				o.AuthSchemes[i] = skewedScheme{AuthScheme: scheme, signer: o.HTTPSignerV4, credentials: o.Credentials, skew: s.skew}
			}
		}
	}
	return s.skew
}

// learn records a request that failed after it was signed with the given
// skew. It reports whether the clock was the cause, and has now been corrected.
func (s *signing) learn(err error, signedWith time.Duration) (corrected bool) {
	response, answered := errors.AsType[*smithyhttp.ResponseError](err)
	// A proxy's page has the proxy's time, and STS's refusal has been through the SDK's own correction.
	if _, fromEC2 := ec2Error(err); !fromEC2 || !answered || Classify(err) != ClientFailure {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if theirs, err := http.ParseTime(response.Response.Header.Get("Date")); err == nil {
		skew := time.Until(theirs)
		if (skew - signedWith).Abs() >= minSkew {
			s.skew = skew
			return true
		}
	}
	// A slow clock also makes expired credentials look valid, and a revoked session
	// stays in the cache until its time is up.
	if s.credentials != nil && time.Since(s.renewed) >= renewalInterval {
		s.credentials.Invalidate()
		s.renewed = time.Now()
	}
	return false
}

// skewedScheme signs with EC2's time.
type skewedScheme struct {
	smithyhttp.AuthScheme
	signer      ec2.HTTPSignerV4
	credentials aws.CredentialsProvider
	skew        time.Duration
}

func (s skewedScheme) Signer() smithyhttp.Signer { return s }

// SignRequest asks the provider for the credentials again, because the SDK hands
// them over in a type that it keeps private.
func (s skewedScheme) SignRequest(ctx context.Context, request *smithyhttp.Request, _ auth.Identity, properties smithy.Properties) error {
	credentials, err := s.credentials.Retrieve(ctx)
	if err != nil {
		return err
	}
	service, _ := smithyhttp.GetSigV4SigningName(&properties)
	region, _ := smithyhttp.GetSigV4SigningRegion(&properties)
	return s.signer.SignHTTP(ctx, credentials, request.Request, v4.GetPayloadHash(ctx), service, region, time.Now().Add(s.skew))
}

// markedCredentials makes a failure to get credentials recognisable. Otherwise a
// refusal from STS could not be told from a refusal of the request by EC2.
type markedCredentials struct{ aws.CredentialsProvider }

func (m markedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := m.CredentialsProvider.Retrieve(ctx)
	if err != nil {
		return credentials, &credentialsError{err}
	}
	return credentials, nil
}

type credentialsError struct{ err error }

func (e *credentialsError) Error() string { return "cannot get AWS credentials: " + describe(e.err) }
func (e *credentialsError) Unwrap() error { return e.err }
