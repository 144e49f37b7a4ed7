package config_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/logincreds"
	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

const (
	role = "arn:aws:iam::111122223333:role/routes"
	// issuedKey is the access key of every session that the issuer gives out.
	issuedKey = "issued"
	longAgo   = "2020-01-01T00:00:00Z"
)

func TestMain(m *testing.M) {
	// These tests show that the SDK's credential clients heed aws.env. One that did not
	// would use HTTPS, and so end at this proxy, where nothing listens.
	if os.Setenv("HTTPS_PROXY", harness.Nowhere) != nil || os.Setenv("NO_PROXY", "127.0.0.1") != nil {
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// issuer stands in for STS, sign-in and SSO, and passes all else on to a simulated EC2.
type issuer struct {
	*testing.T
	ec2  *ec2sim.Sim
	home string

	mu       sync.Mutex
	lifetime time.Duration
	down     bool
	// asked has the action or path of each request for credentials.
	asked []string
}

func newIssuer(t *testing.T) *issuer {
	i := &issuer{T: t, ec2: ec2sim.New(ec2sim.ThreeZones()), home: t.TempDir(), lifetime: time.Hour}
	server := httptest.NewServer(i)
	t.Cleanup(server.Close)
	harness.Setenv(t, server.URL)
	t.Setenv("HOME", i.home)
	t.Setenv("AWS_MAX_ATTEMPTS", "1")
	return i
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	request, expiry := r.URL.Path, time.Now().Add(i.lifetime)
	if request == "/" {
		request = r.FormValue("Action")
	}
	var answer string
	switch request {
	case "AssumeRole", "AssumeRoleWithWebIdentity":
		answer = fmt.Sprintf(`<%[1]sResponse><%[1]sResult><Credentials>
			<AccessKeyId>%s</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey><SessionToken>dummy</SessionToken><Expiration>%s</Expiration>
		</Credentials></%[1]sResult></%[1]sResponse>`, request, issuedKey, expiry.UTC().Format(time.RFC3339))
	case "/v1/token":
		answer = fmt.Sprintf(`{"accessToken": {"accessKeyId": %q, "secretAccessKey": "dummy", "sessionToken": "dummy"}, "expiresIn": 900, "refreshToken": "dummy"}`, issuedKey)
	case "/token":
		answer = `{"accessToken": "dummy", "expiresIn": 900, "refreshToken": "dummy"}`
	case "/federation/credentials":
		answer = fmt.Sprintf(`{"roleCredentials": {"accessKeyId": %q, "secretAccessKey": "dummy", "sessionToken": "dummy", "expiration": %d}}`, issuedKey, expiry.UnixMilli())
	default:
		i.ec2.ServeHTTP(w, r)
		return
	}
	i.asked = append(i.asked, request)
	if i.down {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	fmt.Fprint(w, answer)
}

// do runs a function that uses the issuer's fields.
func (i *issuer) do(use func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	use()
}

func (i *issuer) write(path, text string) string {
	require.NoError(i, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(i, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// useProfile makes the SDK take its credentials from an AWS config file.
func (i *issuer) useProfile(text string) {
	i.Setenv("AWS_ACCESS_KEY_ID", "")
	i.Setenv("AWS_CONFIG_FILE", i.write(filepath.Join(i.home, "config"), text))
}

// client returns a client of EC2 as the controller builds it.
func (i *issuer) client(cloudConfig string) *vpc.Client {
	cfg, err := config.Read(strings.NewReader(cloudConfig))
	require.NoError(i, err)
	sdk, err := cfg.AWS(i.Context(), ec2sim.Region, nil)
	require.NoError(i, err)
	return cfg.EC2(sdk, ec2sim.VPCID)
}

// requireServed checks that EC2 answers a request that is signed with an issued session.
func (i *issuer) requireServed(client *vpc.Client) {
	_, err := client.Tables(i.Context())
	require.NoError(i, err)
	calls := i.ec2.Calls()
	require.Equal(i, issuedKey, calls[len(calls)-1].AccessKey)
}

func TestSessionIsUsedUpToItsLastHalfMinute(t *testing.T) {
	for action, connect := range map[string]func(*issuer) *vpc.Client{
		"AssumeRole": func(i *issuer) *vpc.Client { return i.client("[Global]\nRoleARN = " + role) },
		"AssumeRoleWithWebIdentity": func(i *issuer) *vpc.Client {
			i.useProfile("")
			i.Setenv("AWS_ROLE_ARN", role)
			i.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", i.write(filepath.Join(i.home, "token"), "dummy"))
			return i.client("")
		},
	} {
		for left, goesOn := range map[time.Duration]bool{4 * time.Minute: true, time.Minute: true, 29 * time.Second: false} {
			t.Run(fmt.Sprint(action, " with ", left, " left"), func(t *testing.T) {
				i := newIssuer(t)
				i.do(func() { i.lifetime = left })
				client := connect(i)
				i.requireServed(client)

				i.do(func() { i.down = true })
				if goesOn {
					i.requireServed(client)
					i.do(func() { require.Equal(t, []string{action}, i.asked) })
					return
				}
				_, err := client.Tables(t.Context())
				require.ErrorContains(t, err, "cannot get AWS credentials")
				require.Equal(t, vpc.ClientFailure, vpc.Classify(err))
				i.do(func() { i.down = false })
				i.requireServed(client)
			})
		}
	}
}

func TestProfileOfAWSLoginIsRenewed(t *testing.T) {
	const session = "arn:aws:iam::111122223333:user/operator"
	i := newIssuer(t)
	i.useProfile("[default]\nlogin_session = " + session)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	require.NoError(t, err)
	cache, err := logincreds.StandardCachedTokenFilepath(session, "")
	require.NoError(t, err)
	i.write(cache, fmt.Sprintf(`{
		"accessToken": {"accessKeyId": "expired", "secretAccessKey": "dummy", "sessionToken": "dummy", "accountId": "111122223333", "expiresAt": %q},
		"clientId": "dummy", "refreshToken": "dummy", "dpopKey": %q
	}`, longAgo, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))

	i.requireServed(i.client(""))
	i.do(func() { require.Equal(t, []string{"/v1/token"}, i.asked) })
}

func TestProfileOfSSOIsRenewed(t *testing.T) {
	i := newIssuer(t)
	i.useProfile("[default]\nsso_session = work\nsso_account_id = 111122223333\nsso_role_name = routes\n" +
		"[sso-session work]\nsso_region = eu-west-1\nsso_start_url = https://example.invalid/start\n")
	cache, err := ssocreds.StandardCachedTokenFilepath("work")
	require.NoError(t, err)
	i.write(cache, fmt.Sprintf(`{"accessToken": "expired", "expiresAt": %q, "refreshToken": "dummy", "clientId": "dummy", "clientSecret": "dummy"}`, longAgo))

	i.requireServed(i.client(""))
	i.do(func() { require.Equal(t, []string{"/token", "/federation/credentials"}, i.asked) })
}

func TestProfileWithMFANeedsSomebodyToAsk(t *testing.T) {
	i := newIssuer(t)
	i.useProfile("[default]\nrole_arn = " + role + "\nmfa_serial = arn:aws:iam::111122223333:mfa/operator\nsource_profile = user\n" +
		"[profile user]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n")
	_, err := new(config.Config).AWS(t.Context(), ec2sim.Region, nil)
	require.ErrorAs(t, err, &awsconfig.AssumeRoleTokenProviderNotSetError{})

	asked := 0
	sdk, err := new(config.Config).AWS(t.Context(), ec2sim.Region, func() (string, error) { asked++; return "123456", nil })
	require.NoError(t, err)
	var credentials aws.Credentials
	for range 2 {
		credentials, err = sdk.Credentials.Retrieve(t.Context())
		require.NoError(t, err)
	}
	require.Equal(t, issuedKey, credentials.AccessKeyID)
	require.Equal(t, 1, asked)
}
