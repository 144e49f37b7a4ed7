package vpc

import (
	"errors"
	"net"
)

// Answered reports whether a request that ended with err, which may be nil, reached EC2 with credentials
// that it accepts. A denial, throttling and a server's error all show that, and would meet any other process too.
func Answered(err error) bool {
	_, silent := errors.AsType[net.Error](err)
	return err == nil || !silent && Classify(err) != ClientFailure
}
