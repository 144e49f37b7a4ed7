package ec2sim

import (
	"context"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

// apiError is an error as EC2 words it.
type apiError struct {
	status        int
	code, message string
}

func reject(code, format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

var (
	errInternal  = &apiError{http.StatusInternalServerError, "InternalError", "An internal error has occurred"}
	signingScope = regexp.MustCompile(`Credential=([^/]+)/[^/]+/([^/]+)/`)
)

type handler func(s *Sim, call Call, out *document) *apiError

var handlers = map[string]handler{
	"DescribeRouteTables":                  (*Sim).describeRouteTables,
	"DescribeInstances":                    (*Sim).describeInstances,
	"DescribeSubnets":                      (*Sim).describeSubnets,
	"DescribeSecurityGroups":               (*Sim).describeSecurityGroups,
	"DescribeNetworkAcls":                  (*Sim).describeNetworkACLs,
	"GetManagedPrefixListEntries":          (*Sim).getManagedPrefixListEntries,
	"DescribeTransitGatewayVpcAttachments": (*Sim).describeTransitAttachments,
	"DescribeAvailabilityZones":            (*Sim).describeAvailabilityZones,
	"CreateRoute":                          (*Sim).createRoute,
	"ReplaceRoute":                         (*Sim).replaceRoute,
	"DeleteRoute":                          (*Sim).deleteRoute,
	"AssociateRouteTable":                  (*Sim).associateRouteTable,
	"DisassociateRouteTable":               (*Sim).disassociateRouteTable,
	"ModifyInstanceAttribute":              (*Sim).modifyInstanceAttribute,
	"ModifyNetworkInterfaceAttribute":      (*Sim).modifyNetworkInterfaceAttribute,
	"CreateTags":                           (*Sim).createTags,
	"AssumeRole":                           (*Sim).assumeRole,
	"GetCallerIdentity":                    (*Sim).getCallerIdentity,
}

func (s *Sim) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/latest/") {
		s.serveMetadata(w, r)
		return
	}
	if err := r.ParseForm(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	call := &Call{Time: time.Now(), Action: r.Form.Get("Action"), Params: r.Form, UserAgent: r.UserAgent()}
	if scope := signingScope.FindStringSubmatch(r.Header.Get("Authorization")); scope != nil {
		call.AccessKey, call.Region = scope[1], scope[2]
	}

	latency, fault, err := s.admit(call)
	outside := NoFault
	if fault.isOutside() {
		outside, fault = fault, NoFault
	}
	if code := intercept(w, r, call, outside); code != "" {
		s.logAnswer(call, code, 0)
		return
	}
	// A read shows the world as it was when it arrived; a write shows only when it is answered.
	var out document
	if err == nil && !call.Write() {
		err = s.execute(call, fault, &out)
	}
	time.Sleep(latency)
	if err == nil && call.Write() {
		err = s.execute(call, fault, &out)
		time.Sleep(s.answerDelay())
	}
	if fault == Hang || fault == HangAfter {
		waitOut(r.Context())
	}

	code := "OK"
	if err != nil {
		code = err.code
	}
	s.logAnswer(call, code, out.Len())
	distort(&out, outside)
	respond(w, call.Action, &out, err)
}

func (s *Sim) logAnswer(call *Call, code string, bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	call.Answered, call.Code, call.Bytes = time.Now(), code, bytes
}

// waitOut lasts until the client gives up, which a good one does long before an hour.
func waitOut(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(time.Hour):
	}
}

func (s *Sim) admit(call *Call) (latency time.Duration, fault Fault, err *apiError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, call)
	if s.settings.Throttle && !s.takeToken(*call) {
		return s.settings.ReadLatency, NoFault, &apiError{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."}
	}
	switch {
	case call.Write():
		latency = s.settings.WriteLatency + s.upTo(s.settings.WriteJitter)
	case call.Params.Has("NextToken"):
		latency = s.settings.ReadLatency + s.settings.LaterPageLatency
	default:
		latency = s.settings.ReadLatency
	}
	if s.settings.Fault != nil {
		fault = s.settings.Fault(*call)
	}
	return latency, fault, nil
}

func (s *Sim) answerDelay() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.upTo(s.settings.AnswerJitter)
}

func (s *Sim) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(limit) + 1))
}

func (s *Sim) execute(call *Call, fault Fault, out *document) *apiError {
	s.mu.Lock()
	defer s.mu.Unlock()
	handle := handlers[call.Action]
	switch {
	case fault == FailBefore || fault == Hang:
		return errInternal
	case s.settings.Deny != nil && s.settings.Deny(*call):
		return &apiError{http.StatusForbidden, "UnauthorizedOperation", fmt.Sprintf(
			"You are not authorized to perform this operation. User: %s is not authorized to perform: ec2:%s. Encoded authorization failure message: %x",
			callerARN(*call), call.Action, s.random.Uint64())}
	case handle == nil:
		return reject("InvalidAction", "The action %s is not valid for this web service.", call.Action)
	case call.Params.Get("DryRun") == "true":
		return &apiError{http.StatusPreconditionFailed, "DryRunOperation", "Request would have succeeded, but DryRun flag is set."}
	}
	if call.Write() {
		s.remember()
	}
	err := handle(s, *call, out)
	if fault != NoFault {
		return errInternal
	}
	return err
}

func respond(w http.ResponseWriter, action string, body *document, err *apiError) {
	w.Header().Set("Content-Type", "text/xml;charset=UTF-8")
	var out document
	if err == nil {
		out.element(action+"Response", func() {
			out.text("requestId", "simulated")
			out.WriteString(body.String())
		})
	} else {
		w.WriteHeader(err.status)
		out.element("Response", func() {
			out.element("Errors", func() {
				out.element("Error", func() { out.text("Code", err.code, "Message", err.message) })
			})
			out.text("RequestID", "simulated")
		})
	}
	_, _ = io.WriteString(w, out.String()) // The client may have gone.
}

// document builds XML.
type document struct{ strings.Builder }

func (d *document) element(name string, content func()) {
	d.WriteString("<" + name + ">")
	content()
	d.WriteString("</" + name + ">")
}

// text writes pairs of name and value, leaving out the empty values.
func (d *document) text(pairs ...string) {
	for i := 0; i+1 < len(pairs); i += 2 {
		if value := pairs[i+1]; value != "" {
			d.element(pairs[i], func() { _ = xml.EscapeText(d, []byte(value)) })
		}
	}
}

// set writes a list in EC2's form.
func set[T any](d *document, name string, items []T, item func(T)) {
	d.element(name, func() {
		for _, each := range items {
			d.element("item", func() { item(each) })
		}
	})
}

// Client returns the real SDK's client, connected to the service without a
// socket, so that it can be used inside a testing/synctest bubble. It reads
// nothing from the environment.
func (s *Sim) Client() *ec2.Client {
	return ClientAt("http://127.0.0.1", func(o *ec2.Options) { o.HTTPClient = direct{s} })
}

// ClientAt returns a client with dummy credentials for a loopback endpoint.
func ClientAt(endpoint string, options ...func(*ec2.Options)) *ec2.Client {
	return ec2.New(ec2.Options{
		Region: Region, BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider("dummy", "dummy", ""),
	}, options...)
}

type direct struct{ sim *Sim }

func (d direct) Do(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	recorder := httptest.NewRecorder()
	d.sim.ServeHTTP(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}
