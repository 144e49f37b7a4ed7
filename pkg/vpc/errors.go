package vpc

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Class is what an error means for the caller.
type Class uint8

// The classes. Only with Uncertain may the request have taken effect.
const (
	// Uncertain is a server error, a timeout, a broken connection, or an answer
	// that cannot be EC2's. Those that mean that nothing answered wrap a net.Error.
	Uncertain Class = iota
	Throttled
	// Denied is IAM's refusal of one action or resource.
	Denied
	TableFull
	TableNotFound
	RouteExists
	RouteNotFound
	InstanceNotFound
	// Rejected is any other refusal, usually of the target.
	Rejected
	// ClientFailure says nothing about the request: any other would fail too. The cause is the
	// credentials, the signature, the clock, the account, or a proxy that blocks requests.
	ClientFailure
)

// Classify returns the class of a non-nil error from this package.
func Classify(err error) Class {
	if neverSent(err) {
		return ClientFailure
	}
	status := statusOf(err)
	apiErr, fromEC2 := ec2Error(err)
	if !fromEC2 {
		return classifyPage(status)
	}
	// EC2 is not consistent about "ID" and "Id".
	switch strings.ToLower(apiErr.ErrorCode()) {
	case "requestlimitexceeded", "throttling", "throttlingexception", "ec2throttledexception":
		return Throttled
	case "requestexpired", "requestinthefuture", "requesttimetooskewed",
		"signaturedoesnotmatch", "incompletesignature", "invalidsignatureexception",
		"missingauthenticationtoken", "invalidclienttokenid", "unrecognizedclientexception", "expiredtoken", "expiredtokenexception",
		"optinrequired", "pendingverification", "blocked":
		return ClientFailure
	case "authfailure":
		// EC2 also has this code for a resource that is another account's.
		if status == http.StatusUnauthorized || strings.Contains(apiErr.ErrorMessage(), "credentials") {
			return ClientFailure
		}
		return Denied
	case "unauthorizedoperation", "accessdenied", "accessdeniedexception":
		return Denied
	case "routelimitexceeded":
		return TableFull
	case "invalidroutetableid.notfound", "invalidroutetableid.malformed":
		return TableNotFound
	case "routealreadyexists":
		return RouteExists
	case "invalidroute.notfound":
		return RouteNotFound
	case "invalidinstanceid.notfound", "invalidinstanceid.malformed":
		return InstanceNotFound
	case "invalidparametervalue":
		// This is how ReplaceRoute reports a route that is not there.
		if strings.Contains(apiErr.ErrorMessage(), "no route defined") {
			return RouteNotFound
		}
	}
	if status >= http.StatusInternalServerError {
		return Uncertain
	}
	return Rejected
}

// Answered reports whether a request that ended with err, which may be nil, reached EC2 with credentials
// that it accepts. A denial, throttling and a server's error all show that, and would meet any other process too.
func Answered(err error) bool {
	_, silent := errors.AsType[net.Error](err)
	return err == nil || !silent && Classify(err) != ClientFailure
}

// classifyPage classifies an answer with no error code, which comes from something
// between us and EC2. The status is 0 if there was no answer.
func classifyPage(status int) Class {
	switch {
	case status == http.StatusTooManyRequests:
		return Throttled
	case status < http.StatusMultipleChoices, status == http.StatusRequestTimeout, status >= http.StatusInternalServerError:
		return Uncertain
	}
	return ClientFailure
}

// neverSent reports whether the request was stopped on our side, or by a proxy
// that would not connect to EC2, for a reason that waiting does not fix.
func neverSent(err error) bool {
	_, noCredentials := errors.AsType[*credentialsError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return noCredentials || untrusted || refusedByProxy(err)
}

// refusedByProxy recognises a refused CONNECT, of which net/http reports only the
// text of the status.
func refusedByProxy(err error) bool {
	request, ok := errors.AsType[*url.Error](err)
	if !ok {
		return false
	}
	text := request.Err.Error()
	return strings.EqualFold(text, http.StatusText(http.StatusForbidden)) || strings.EqualFold(text, http.StatusText(http.StatusProxyAuthRequired))
}

// ec2Error returns the error that EC2 answered with, if it did.
func ec2Error(err error) (smithy.APIError, bool) {
	apiErr, ok := errors.AsType[smithy.APIError](err)
	// The SDK makes this code up for a body that has none.
	return apiErr, ok && apiErr.ErrorCode() != "UnknownError"
}

// statusOf returns the HTTP status of a failed request, or 0 if it was not answered.
func statusOf(err error) int {
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && response.Response != nil && response.Response.Response != nil {
		return response.HTTPStatusCode()
	}
	return 0
}

func codeOf(err error) string {
	var apiErr smithy.APIError
	switch {
	case err == nil:
		return "OK"
	case errors.As(err, &apiErr):
		return apiErr.ErrorCode()
	}
	return "NoResponse"
}

// requestError reads as the action and EC2's own words.
type requestError struct {
	text string
	err  error
}

func (e *requestError) Error() string { return e.text }
func (e *requestError) Unwrap() error { return e.err }

// wrap gives an error the same text for as long as the cause is the same. That ends up in events and in Nodes'
// conditions, so a detail that differs at every try would patch every waiting Node again and again.
func wrap(action Action, err error) error {
	if err == nil {
		return nil
	}
	text := brokenConnection.ReplaceAllString(describe(err), "the connection was reset or closed")
	text = socketAddress.ReplaceAllString(text, "$1:")
	return &requestError{fmt.Sprintf("ec2:%s: %s", action, requestIDOrTime.ReplaceAllString(text, "...")), err}
}

var (
	// Which of these errors a broken connection gives depends on the moment at which it breaks.
	brokenConnection = regexp.MustCompile(`(net/http: .*|\w+ tcp .*)?(reset by peer|broken pipe|closed network connection|(unexpected )?EOF|http: server closed idle connection)$`)
	// These are our own port, the address that a name resolved to, and the DNS server that was asked.
	socketAddress   = regexp.MustCompile(`(?:( tcp| udp)| on) \S+:\d+:`)
	requestIDOrTime = regexp.MustCompile(`\b([[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|\d{4}-?\d\d-?\d\dT[\d:.+-]+Z?)|(RequestID:|stream ID|date/time) [\w-]+`)
)

// describe returns the cause of an error, without the SDK's wrapping.
func describe(err error) string {
	if credentials, ok := errors.AsType[*credentialsError](err); ok {
		return "cannot get AWS credentials: " + describe(credentials.error)
	}
	if apiErr, ok := ec2Error(err); ok {
		// The encoded message is a kilobyte that only sts:DecodeAuthorizationMessage reads.
		message, _, _ := strings.Cut(apiErr.ErrorMessage(), " Encoded authorization failure message")
		return apiErr.ErrorCode() + ": " + strings.TrimSuffix(message, ".")
	}
	if status := statusOf(err); status >= http.StatusMultipleChoices {
		return fmt.Sprintf("HTTP %d %s with no AWS error code, as from a proxy or a wrong endpoint", status, http.StatusText(status))
	}
	cause := err
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		cause = response.Err
	} else if operation, ok := errors.AsType[*smithy.OperationError](err); ok {
		cause = operation.Err
	}
	if refusedByProxy(err) {
		return "the proxy refused to connect: " + cause.Error()
	}
	return cause.Error()
}
