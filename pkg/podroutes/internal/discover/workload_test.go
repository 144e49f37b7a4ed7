package discover

import (
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
)

func TestParseWorkload(t *testing.T) {
	const ccm = "aws-cloud-controller-manager"
	type flags struct {
		clusterCIDR, configPath, lease string
		routes                         bool
	}
	usual := &flags{"100.96.0.0/11", "", "kube-system/cloud-controller-manager", true}
	routesOff := &flags{"", "", usual.lease, false}
	env := []v1.EnvVar{{Name: "PODS", Value: "100.96.0.0/11"}}
	for name, test := range map[string]struct {
		container v1.Container
		want      *flags
	}{
		"among unknown flags": {v1.Container{Name: ccm, Args: []string{"--v", "2", "--use-service-account-credentials", "--cluster-cidr", "100.96.0.0/11"}}, usual},
		"from a variable":     {v1.Container{Image: "example.com/multiroute:v1", Env: env, Args: []string{"--cluster-cidr=$(PODS)"}}, usual},
		"behind a wrapper":    {v1.Container{Name: ccm, Command: []string{"/tini", "--", "/ccm", "--cluster-cidr=100.96.0.0/11"}}, usual},
		"in a script": {v1.Container{Name: "main", Env: env, Command: []string{"/bin/bash", "-c", `#!/bin/bash
set -o allexport
if [ -h /etc/env ]; then source /etc/env; fi
CONFIG=/etc/cloud.conf
# --configure-cloud-routes=false
exec /bin/aws-cloud-controller-manager \
  --cluster-cidr="${PODS}" --cloud-config $CONFIG \
  --leader-elect-resource-namespace='openshift' # --leader-elect=false
`}}, &flags{"100.96.0.0/11", "/etc/cloud.conf", "openshift/cloud-controller-manager", true}},
		"in a one-line script":   {v1.Container{Command: []string{"sh", "-c"}, Args: []string{"/bin/" + ccm + " --cluster-cidr=100.96.0.0/11; sleep 1"}}, usual},
		"from an unknown source": {v1.Container{Name: ccm, Command: []string{"sh", "-c", "ccm --cluster-cidr=$X --leader-elect=false"}}, &flags{"${X}", "", "", true}},
		"a standard main":        {v1.Container{Name: "manager", Args: []string{"--cloud-provider=aws-multiroute", "--cluster-cidr=100.96.0.0/11"}}, usual},
		"routes off":             {v1.Container{Name: ccm, Args: []string{"--configure-cloud-routes=false"}}, routesOff},
		"the controller is off":  {v1.Container{Name: ccm, Args: []string{"--controllers=*,-route"}}, routesOff},
		"another cloud's":        {v1.Container{Name: "cloud-controller-manager", Args: []string{"--cloud-provider=openstack"}}, nil},
		"an operator":            {v1.Container{Name: "cluster-cloud-controller-manager-operator"}, nil},
		"something else":         {v1.Container{Name: "web", Args: []string{"--watch", ccm}}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := &workload{container: &test.container}
			var got *flags
			if w.parse() {
				got = &flags{w.clusterCIDR, w.configPath, w.Lease, w.Routes}
			}
			require.Equal(t, test.want, got)
		})
	}
}
