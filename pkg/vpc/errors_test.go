package vpc_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

var writes = []vpc.Action{vpc.CreateRoute, vpc.ReplaceRoute, vpc.DeleteRoute, vpc.ModifyInstanceAttribute, vpc.ModifyNetworkInterfaceAttribute}

func inject(sim *ec2sim.Sim, fault ec2sim.Fault) {
	sim.Configure(func(s *ec2sim.Settings) { s.Fault = ec2sim.Always(fault) })
}

func someChange(sim *ec2sim.Sim) plan.Change {
	instance := sim.World().Instances[0]
	return plan.Change{Table: ec2sim.TableA, Destination: netip.MustParsePrefix("100.96.0.0/24"), Instance: instance.ID, Interface: instance.Primary().ID}
}

// with returns a client of the simulator that has other options.
func with(sim *ec2sim.Sim, change func(*ec2.Options)) *vpc.Client {
	return vpc.NewClient(ec2.New(sim.Client().Options(), change), ec2sim.VPCID)
}

type doer func(*http.Request) (*http.Response, error)

func (d doer) Do(r *http.Request) (*http.Response, error) { return d(r) }

// answering returns a client that gets one answer to everything.
func answering(status int, body string) *vpc.Client {
	sim, _ := setUp()
	return with(sim, func(o *ec2.Options) {
		o.HTTPClient = doer(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body)), ContentLength: -1}, nil
		})
	})
}

func TestFailuresOfTheWholeClient(t *testing.T) {
	for fault, words := range map[ec2sim.Fault]string{
		ec2sim.RequestExpired:    "RequestExpired: Request has expired",
		ec2sim.BadCredentials:    "AuthFailure: AWS was not able to validate",
		ec2sim.ProxyForbidden:    "HTTP 403 Forbidden with no AWS error code",
		ec2sim.ProxyAuthRequired: "HTTP 407 Proxy Authentication Required with no AWS error code",
	} {
		sim, client := setUp()
		inject(sim, fault)
		_, tablesErr := client.Tables(t.Context())
		_, instancesErr := client.AllInstances(t.Context(), launch(sim, 30))
		for _, err := range []error{tablesErr, instancesErr, client.Write(t.Context(), vpc.DeleteRoute, someChange(sim))} {
			require.ErrorContains(t, err, words)
			require.Equal(t, vpc.ClientFailure, vpc.Classify(err), words)
		}
		require.Len(t, sim.Calls(), 3, "nothing is repeated, and the lookup is not split")
	}
}

func TestAnswersAreClassified(t *testing.T) {
	refusal := func(code, message string) string {
		return "<Response><Errors><Error><Code>" + code + "</Code><Message>" + message + "</Message></Error></Errors></Response>"
	}
	for _, test := range []struct {
		status int
		body   string
		want   vpc.Class
	}{
		{403, refusal("SignatureDoesNotMatch", ""), vpc.ClientFailure},
		{401, refusal("OptInRequired", ""), vpc.ClientFailure},
		{400, refusal("AuthFailure", "Not authorized for the resource"), vpc.Denied},
		{400, refusal("SomethingNew", ""), vpc.Rejected},
		{403, "", vpc.ClientFailure},
		{403, "<html><body>Denied</body></html>", vpc.ClientFailure},
		{404, "404 page not found", vpc.ClientFailure},
		{302, "", vpc.ClientFailure},
		{408, "", vpc.Uncertain},
		{429, "Slow down", vpc.Throttled},
		{502, "<html><body>Bad gateway</body></html>", vpc.Uncertain},
		{200, "", vpc.Uncertain},
		{200, `<CreateRouteResponse xmlns="x"/>`, vpc.Uncertain},
		{200, "<CreateRouteResponse><return>false</return></CreateRouteResponse>", vpc.Uncertain},
	} {
		err := answering(test.status, test.body).Write(t.Context(), vpc.CreateRoute, plan.Change{})
		require.Error(t, err, "%v", test)
		require.Equal(t, test.want, vpc.Classify(err), "%v: %v", test, err)
	}
}

// A leader steps down if it cannot reach EC2, but not if EC2 is unwell.
func TestAnswered(t *testing.T) {
	unanswered := func(client *vpc.Client) bool {
		_, err := client.Tables(t.Context())
		require.Error(t, err)
		return !vpc.Answered(err)
	}
	require.True(t, unanswered(vpc.NewClient(ec2sim.ClientAt(harness.Nowhere), "")), "a refused connection")
	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()
	require.True(t, unanswered(vpc.NewClient(ec2sim.ClientAt(hangsUp.URL), "")), "a broken connection")
	synctest.Test(t, func(t *testing.T) {
		sim, client := setUp()
		inject(sim, ec2sim.Hang)
		_, err := client.Tables(t.Context())
		require.False(t, vpc.Answered(err), "a timeout")
	})
	require.True(t, unanswered(answering(403, "")), "a proxy's refusal")

	for _, status := range []int{200, 429, 500, 502, 503} {
		require.False(t, unanswered(answering(status, "")), status)
		require.False(t, unanswered(answering(status, "<Response><Errors><Error><Code>Some</Code></Error></Errors></Response>")), status)
	}
}

func TestErrorTextIsTheSameAtEveryTry(t *testing.T) {
	for want, tries := range map[string][]string{
		"the connection was reset or closed": {
			"read tcp 10.0.0.4:40112->52.94.0.1:443: read: connection reset by peer", "write tcp [2001:db8::4]:51->[2001:db8::9]:443: write: broken pipe", "EOF",
			"net/http: HTTP/1.x transport connection broken: unexpected EOF", "http: server closed idle connection",
		},
		"dial tcp: i/o timeout":                               {"dial tcp 52.94.0.1:443: i/o timeout", "dial tcp [2001:db8::9]:443: i/o timeout"},
		"dial tcp: lookup ec2.example: read udp: i/o timeout": {"dial tcp: lookup ec2.example on 10.0.0.2:53: read udp 10.0.0.4:3301->10.0.0.2:53: i/o timeout"},
		"x509: current time ... is after ...":                 {"x509: current time 2027-01-02T08:00:01Z is after 2027-01-01T00:00:00Z"},
		"Signature expired: ... in request ...":               {"Signature expired: 20270102T080001Z in request 0f8fad5b-d9cb-469f-a165-70867728950e"},
	} {
		for _, text := range tries {
			sim, _ := setUp()
			err := with(sim, func(o *ec2.Options) {
				o.HTTPClient = doer(func(*http.Request) (*http.Response, error) { return nil, errors.New(text) })
			}).Write(t.Context(), vpc.CreateRoute, plan.Change{})
			require.EqualError(t, err, "ec2:CreateRoute: request send failed, "+want)
		}
	}
}

func TestMissingCredentials(t *testing.T) {
	for cause, words := range map[error]string{
		errors.New("no EC2 IMDS role found"):                               "cannot get AWS credentials: no EC2 IMDS role found",
		&smithy.GenericAPIError{Code: "AccessDenied", Message: "No role."}: "cannot get AWS credentials: AccessDenied: No role",
	} {
		sim, _ := setUp()
		client := with(sim, func(o *ec2.Options) {
			o.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return aws.Credentials{}, cause })
		})
		err := client.Write(t.Context(), vpc.CreateRoute, someChange(sim))
		require.EqualError(t, err, "ec2:CreateRoute: "+words)
		require.Equal(t, vpc.ClientFailure, vpc.Classify(err))
		require.Empty(t, sim.Calls())
	}
}

// Over HTTPS, as in production, a proxy refuses the CONNECT and the SDK never sees its page.
func TestProxyRefusesTheConnection(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusProxyAuthRequired} {
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		t.Cleanup(proxy.Close)
		address, err := url.Parse(proxy.URL)
		require.NoError(t, err)
		client := vpc.NewClient(ec2sim.ClientAt("https://"+address.Host, func(o *ec2.Options) {
			o.HTTPClient = &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(address)}}
		}), "")
		_, err = client.Tables(t.Context())
		require.ErrorContains(t, err, "the proxy refused to connect")
		require.Equal(t, vpc.ClientFailure, vpc.Classify(err))
	}
}

func TestUntrustedCertificate(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	_, err := vpc.NewClient(ec2sim.ClientAt(server.URL), "").Tables(t.Context())
	require.ErrorContains(t, err, "certificate")
	require.Equal(t, vpc.ClientFailure, vpc.Classify(err))
}

func TestWrongClockIsCorrected(t *testing.T) {
	sim, client := setUp()
	codes := func(since int) (codes []string) {
		for _, call := range sim.Calls()[since:] {
			require.Equal(t, "dummy "+ec2sim.Region, call.AccessKey+" "+call.Region)
			codes = append(codes, call.Code)
		}
		return codes
	}
	inject(sim, ec2sim.ClockSlow)
	_, err := client.Tables(t.Context())
	require.NoError(t, err)
	require.NoError(t, client.Write(t.Context(), vpc.CreateRoute, someChange(sim)))
	require.Equal(t, []string{"RequestExpired", "OK", "OK"}, codes(0), "the correction is remembered")

	// The clock jumps. A write is never sent twice, but the next one has the right time.
	inject(sim, ec2sim.ClockFast)
	require.Equal(t, vpc.ClientFailure, vpc.Classify(client.Write(t.Context(), vpc.DeleteRoute, someChange(sim))))
	require.NoError(t, client.Write(t.Context(), vpc.DeleteRoute, someChange(sim)))
	require.Equal(t, []string{"RequestExpired", "OK"}, codes(3))

	// The clock is set right, and the correction is dropped.
	inject(sim, ec2sim.ClockRight)
	_, err = client.Tables(t.Context())
	require.NoError(t, err)
	require.NoError(t, client.Write(t.Context(), vpc.CreateRoute, someChange(sim)))
	require.Equal(t, []string{"RequestExpired", "OK", "OK"}, codes(5))
}

func TestRefusedCredentialsAreFetchedAgainButNotForEveryRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim, _ := setUp()
		fetched := 0
		client := with(sim, func(o *ec2.Options) {
			o.Credentials = aws.NewCredentialsCache(aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
				fetched++
				return aws.Credentials{AccessKeyID: "dummy", SecretAccessKey: "dummy", CanExpire: true, Expires: time.Now().Add(time.Hour)}, nil
			}))
		})
		inject(sim, ec2sim.RequestExpired)
		for range 50 {
			_, err := client.Tables(t.Context())
			require.Error(t, err)
			time.Sleep(time.Second)
		}
		require.Equal(t, 3, fetched, "at first, after the first refusal, and 30 s later")
	})
}

func TestAnswersThatCannotBeEC2s(t *testing.T) {
	tables := func(_ *ec2sim.Sim, c *vpc.Client) error { _, err := c.Tables(t.Context()); return err }
	instances := func(sim *ec2sim.Sim, c *vpc.Client) error {
		found, err := c.AllInstances(t.Context(), launch(sim, 30))
		require.Empty(t, found, "none is reported as not found")
		return err
	}
	for _, test := range []struct {
		fault ec2sim.Fault
		read  func(*ec2sim.Sim, *vpc.Client) error
		words string
		calls int
	}{
		{ec2sim.EmptyAnswer, tables, "it has no result", 1},
		{ec2sim.EmptyAnswer, instances, "it has no result", 1},
		{ec2sim.NoLocalRoutes, tables, "no table has a local route", 1},
		{ec2sim.EndlessPages, tables, "it has not ended after 200 pages", 200},
		{ec2sim.EndlessPages, instances, "it has not ended after 200 pages", 200},
	} {
		sim, client := setUp()
		inject(sim, test.fault)
		err := test.read(sim, client)
		require.ErrorContains(t, err, "the answer cannot be EC2's")
		require.ErrorContains(t, err, test.words)
		require.Equal(t, vpc.Uncertain, vpc.Classify(err))
		require.Len(t, sim.Calls(), test.calls)
	}

	for _, fault := range []ec2sim.Fault{ec2sim.EmptyAnswer, ec2sim.ProxyLoginPage} {
		sim, client := setUp()
		inject(sim, fault)
		require.Error(t, tables(sim, client))
		require.Error(t, instances(sim, client))
		for _, action := range writes {
			err := client.Write(t.Context(), action, someChange(sim))
			require.ErrorContains(t, err, "ec2:"+string(action)+": ")
			require.ErrorContains(t, err, "it has no result")
			require.Equal(t, vpc.Uncertain, vpc.Classify(err))
		}
	}
}

func TestUnknownVPC(t *testing.T) {
	_, client := setUp()
	client.VPC = "vpc-00000404"
	_, err := readerOf(client, plan.Policy{}).Read(t.Context(), nil)
	require.ErrorIs(t, err, vpc.ErrNoTables)
}

func TestInstanceWithNoStateCountsAsLeftOut(t *testing.T) {
	found, err := answering(http.StatusOK, `<DescribeInstancesResponse><reservationSet><item><instancesSet>
		<item><instanceId>i-1</instanceId><instanceState><name>running</name></instanceState></item>
		<item><instanceId>i-2</instanceId></item>
	</instancesSet></item></reservationSet></DescribeInstancesResponse>`).AllInstances(t.Context(), map[string]string{"i-1": "", "i-2": ""})
	require.NoError(t, err)
	require.Equal(t, plan.Running, found["i-1"].State)
	require.True(t, found["i-2"].Omitted)
}

// net/http may look for the end of a request's body after the answer has begun.
func TestRequestBodyEndsCleanlyAfterTheAnswer(t *testing.T) {
	sim, _ := setUp()
	var body io.Reader
	client := with(sim, func(o *ec2.Options) {
		next := o.HTTPClient
		o.HTTPClient = doer(func(r *http.Request) (*http.Response, error) {
			body = r.Body
			return next.Do(r)
		})
	})
	_, err := client.Tables(t.Context())
	require.NoError(t, err)
	_, err = io.Copy(io.Discard, body)
	require.NoError(t, err)
}
