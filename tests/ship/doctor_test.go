package ship

import (
	"testing"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/dynamic"

	"github.com/multiroute-ccm/multiroute/tests/cni"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// The CronJob's own pod runs in tests/cluster.

const doctorName = "multiroute-doctor"

func TestDoctorsValues(t *testing.T) {
	t.Parallel()
	require.NotContains(t, render(t), doctorName, "it is off by default")
	podOfJob := func(values string) v1.PodTemplateSpec {
		job := object[batchv1.CronJob](t, render(t, "--set=doctor.enabled=true", "--values="+tempFile(t, "values.yaml", values)), "CronJob")
		require.Contains(t, scenario.Read(t, "manifests/chart/files/alerts.yaml"), `cronjob="`+job.Name+`"`)
		return job.Spec.JobTemplate.Spec.Template
	}

	const controllersRole = `
env: [{name: AWS_ROLE_ARN, value: controller}]
extraVolumes: [{name: controllers-token, emptyDir: {}}]
podAnnotations: {iam.amazonaws.com/role: controller}
`
	pod := podOfJob(controllersRole)
	require.Empty(t, pod.Spec.Containers[0].Env)
	require.Empty(t, pod.Spec.Volumes)
	require.Empty(t, pod.Annotations)
	controller := renderPod(t)
	require.Equal(t, controller.Spec.NodeSelector, pod.Spec.NodeSelector)
	require.Equal(t, controller.Spec.Tolerations, pod.Spec.Tolerations)
	require.NotEqual(t, controller.Labels["k8s-app"], pod.Labels["k8s-app"], "the controller's selector must not match it")
	require.Contains(t, pod.Spec.Containers[0].Args, "--strict")

	pod = podOfJob(controllersRole + `
doctor:
  args: []
  env: [{name: AWS_ROLE_ARN, value: doctor}]
  extraVolumes: [{name: token, projected: {sources: [{serviceAccountToken: {audience: sts.amazonaws.com, path: token}}]}}]
  extraVolumeMounts: [{name: token, mountPath: /var/run/secrets/aws}]
  podAnnotations: {iam.amazonaws.com/role: doctor}
  nodeSelector: {pool: system}
  tolerations: [{key: system, operator: Exists}]
`)
	container := pod.Spec.Containers[0]
	require.NotContains(t, container.Args, "--strict")
	require.Equal(t, []v1.EnvVar{{Name: "AWS_ROLE_ARN", Value: "doctor"}}, container.Env)
	require.Equal(t, []v1.VolumeMount{{Name: "token", MountPath: "/var/run/secrets/aws"}}, container.VolumeMounts)
	require.Len(t, pod.Spec.Volumes, 1)
	require.Equal(t, map[string]string{"iam.amazonaws.com/role": "doctor"}, pod.Annotations)
	require.Equal(t, map[string]string{"pool": "system"}, pod.Spec.NodeSelector)
	require.Contains(t, pod.Spec.Tolerations, v1.Toleration{Key: "system", Operator: v1.TolerationOpExists})
}

func TestDoctorsAccountCanOnlyRead(t *testing.T) {
	t.Parallel()
	manifests := render(t, "--show-only=templates/doctor-rbac.yaml", "--set=doctor.enabled=true,doctor.serviceAccount.annotations.role=doctor",
		"--set=serviceAccount.annotations.role=controller,extraVolumes[0].name=config,extraVolumes[0].configMap.name=my-cloud-config")
	require.Equal(t, map[string]string{"role": "doctor"}, object[v1.ServiceAccount](t, manifests, "ServiceAccount").Annotations)
	require.Contains(t, manifests, "my-cloud-config")
	for _, rule := range object[rbacv1.ClusterRole](t, manifests, "ClusterRole").Rules {
		require.Subset(t, []string{"get", "list"}, rule.Verbs)
		require.NotContains(t, rule.Resources, "secrets")
		if rule.Resources[0] == "configmaps" {
			require.NotEmpty(t, rule.ResourceNames)
		}
	}
}

// A CNI's objects are read only where their types exist, which they do not on the real cluster.
func TestDoctorsAccountSeesWhatAnAdministratorSees(t *testing.T) {
	l := scenario.NewLive(t)
	for _, api := range []cni.API{cni.Cilium, cni.CalicoV1, cni.CalicoV3} {
		require.NoError(t, api.Install(t.Context(), dynamic.NewForConfigOrDie(l.Cluster.REST)))
	}
	kubectl(l, "create", "namespace", "cilium")
	kubectl(l, "create", "configmap", "cilium-config", "--namespace=cilium", "--from-literal=routing-mode=tunnel")
	l.Populate(3)
	kubeconfig, err := l.Cluster.KubeconfigFor("system:serviceaccount:kube-system:" + doctorName)
	require.NoError(t, err)
	for _, source := range []string{"auto", "cilium", "calico"} {
		install(l, complete, "--set=doctor.enabled=true,routes.podCIDRSource="+source)
		want := l.Exec("", nil, harness.Plugin, "doctor")
		require.Contains(t, want.Stdout, "Checked 3 Nodes", want.Stderr)
		require.Equal(t, want, l.Exec("", []string{"KUBECONFIG=" + kubeconfig}, harness.Plugin, "doctor"), source)
	}
}
