package awsclient_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/internal/awsclient"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

func TestCredentialsAreRefreshedBeforeTheyExpire(t *testing.T) {
	for lifetime, want := range map[time.Duration]int32{time.Hour: 1, 4 * time.Minute: 2} {
		var assumed atomic.Int32
		sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			assumed.Add(1)
			fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials>
				<AccessKeyId>dummy</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey><SessionToken>dummy</SessionToken>
				<Expiration>%s</Expiration>
			</Credentials></AssumeRoleResult></AssumeRoleResponse>`, time.Now().Add(lifetime).UTC().Format(time.RFC3339))
		}))
		t.Cleanup(sts.Close)
		for _, variable := range harness.AWSEnv(sts.URL) {
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv(name, value)
		}

		cfg, err := config.Read(strings.NewReader("[Global]\nRoleARN = arn:aws:iam::111122223333:role/routes\n"))
		require.NoError(t, err)
		sdk, err := awsclient.Load(t.Context(), cfg, "eu-west-1")
		require.NoError(t, err)
		for range 2 {
			_, err := sdk.Credentials.Retrieve(t.Context())
			require.NoError(t, err)
		}
		require.Equal(t, want, assumed.Load(), "credentials that last %s", lifetime)
	}
}
