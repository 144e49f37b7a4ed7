package vpc

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

// transport stands between the SDK and the network. It signs and sends the requests.
type transport struct {
	signer ec2.HTTPSignerV4
	client ec2.HTTPClient
	// skew is how far EC2's clock is ahead of ours. The SDK corrects a wrong clock
	// only by retrying a request, and a write is never retried.
	skew atomic.Int64
}

func (t *transport) SignHTTP(ctx context.Context, credentials aws.Credentials, request *http.Request, hash, service, region string, at time.Time, options ...func(*v4.SignerOptions)) error {
	return t.signer.SignHTTP(ctx, credentials, request, hash, service, region, at.Add(time.Duration(t.skew.Load())), options...)
}

// errImplausible is in the error for an answer that EC2 cannot have given. Its class is Uncertain.
var errImplausible = errors.New("the answer cannot be EC2's")

// result matches the beginning of every successful answer of EC2's, which has at least a request ID.
var result = regexp.MustCompile(`<\w+Response(\s[^>]*[^/>])?>\s*<\w`)

func (t *transport) Do(request *http.Request) (*http.Response, error) {
	// This hides the body's WriteTo method. The SDK closes the body as soon as the answer begins, and WriteTo then
	// fails with io.EOF. If net/http has not yet checked that the body is at its end, it treats that as a
	// broken request and closes the connection under the answer. The SDK's retries usually hide this.
	request.Body = struct{ io.ReadCloser }{request.Body}
	response, err := t.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		if theirs, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			t.skew.Store(int64(time.Until(theirs).Round(time.Minute))) // EC2 tolerates five minutes.
		}
		return response, nil
	}

	// The SDK takes any 200 for a success, so a proxy's own page would read as "there is nothing" or "it is done".
	body := bufio.NewReader(response.Body)
	if start, _ := body.Peek(512); !result.Match(start) || bytes.Contains(start, []byte("<return>false<")) {
		return nil, errors.Join(fmt.Errorf("%w: it has no result", errImplausible), response.Body.Close())
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{body, response.Body}
	return response, nil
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

type credentialsError struct{ error }
