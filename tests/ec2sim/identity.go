package ec2sim

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"
)

// AssumedKey is the access key of the credentials that AssumeRole gives out.
const AssumedKey = "assumed"

func callerARN(call Call) string { return "arn:aws:iam::" + Account + ":user/" + call.AccessKey }

func (s *Sim) assumeRole(_ Call, out *document) *apiError {
	out.element("AssumeRoleResult", func() {
		out.element("Credentials", func() {
			out.text("AccessKeyId", AssumedKey, "SecretAccessKey", "dummy", "SessionToken", "dummy",
				"Expiration", time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
		})
	})
	return nil
}

func (s *Sim) getCallerIdentity(call Call, out *document) *apiError {
	out.element("GetCallerIdentityResult", func() { out.text("Arn", callerARN(call), "Account", Account, "UserId", call.AccessKey) })
	return nil
}

// serveMetadata is IMDSv2 for World.Self.
func (s *Sim) serveMetadata(w http.ResponseWriter, r *http.Request) {
	const token, ttlHeader = "simulated", "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	world := s.World()
	self := world.Instance(world.Self)
	switch path := strings.TrimPrefix(r.URL.Path, "/latest/"); {
	case path == "api/token" && r.Method == http.MethodPut:
		w.Header().Set(ttlHeader, r.Header.Get(ttlHeader))
		_, _ = io.WriteString(w, token)
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != token:
		w.WriteHeader(http.StatusUnauthorized)
	case self != nil && path == "meta-data/instance-id":
		_, _ = io.WriteString(w, self.ID)
	case self != nil && path == "dynamic/instance-identity/document":
		_ = json.NewEncoder(w).Encode(map[string]string{
			"instanceId": self.ID, "region": Region, "availabilityZone": world.Subnet(self.Subnet).Zone, "accountId": Account,
		})
	default:
		http.NotFound(w, r)
	}
}
