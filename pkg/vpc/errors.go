package vpc

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Class is what an error means for the caller.
type Class uint8

// The classes. Only with Uncertain may the request have taken effect.
const (
	// Uncertain is a server error, a timeout or a broken connection.
	Uncertain Class = iota
	Throttled
	Denied
	TableFull
	TableNotFound
	RouteExists
	RouteNotFound
	InstanceNotFound
	// Rejected is any other refusal, usually of the target.
	Rejected
)

var errRepeatedToken = errors.New("EC2 returned the same page token twice")

// Classify returns the class of a non-nil error from this package.
func Classify(err error) Class {
	var apiErr smithy.APIError
	if !errors.As(err, &apiErr) {
		return Uncertain
	}
	// EC2 is not consistent about "ID" and "Id".
	switch strings.ToLower(apiErr.ErrorCode()) {
	case "requestlimitexceeded", "throttling", "throttlingexception", "ec2throttledexception":
		return Throttled
	case "unauthorizedoperation", "authfailure", "accessdenied", "accessdeniedexception":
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
	var response *smithyhttp.ResponseError
	if errors.As(err, &response) && response.HTTPStatusCode() >= http.StatusInternalServerError {
		return Uncertain
	}
	return Rejected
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

// requestError reads as the action and EC2's own words. The SDK's text has a
// request ID in it, which would make every repeat of an event look new.
type requestError struct {
	action Action
	err    error
}

func wrap(action Action, err error) error {
	if err == nil {
		return nil
	}
	return &requestError{action, err}
}

func (e *requestError) Unwrap() error { return e.err }

func (e *requestError) Error() string {
	var apiErr smithy.APIError
	if errors.As(e.err, &apiErr) {
		// The encoded message is a kilobyte that only sts:DecodeAuthorizationMessage reads.
		message, _, _ := strings.Cut(apiErr.ErrorMessage(), " Encoded authorization failure message")
		return fmt.Sprintf("ec2:%s: %s: %s", e.action, apiErr.ErrorCode(), strings.TrimSuffix(message, "."))
	}
	cause := e.err
	if response, ok := errors.AsType[*smithyhttp.ResponseError](cause); ok {
		cause = response.Err
	} else if operation, ok := errors.AsType[*smithy.OperationError](cause); ok {
		cause = operation.Err
	}
	return fmt.Sprintf("ec2:%s: %v", e.action, cause)
}
