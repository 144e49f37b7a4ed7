//go:build linux

package cluster

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/tests/cluster/network"
)

// CreatePod creates a pod in the namespace "default", which the scheduler may put only on the
// given Node. It runs a shell script once, or sleeps if that is empty. It returns the pod's name.
func (c *Cluster) CreatePod(node *Node, script string) string {
	c.T.Helper()
	c.pods++
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("pod-%d", c.pods)},
		Spec: v1.PodSpec{
			NodeSelector:                  map[string]string{v1.LabelHostname: node.Name},
			Containers:                    []v1.Container{{Name: "main", Image: Busybox.name()}},
			RestartPolicy:                 v1.RestartPolicyNever,
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(0)),
		},
	}
	if script != "" {
		pod.Spec.Containers[0].Command = []string{"busybox", "sh", "-c", script}
	}
	// Pods are refused until kube-controller-manager has made the namespace's service account.
	c.Eventually(func() error {
		_, err := c.Kube.CoreV1().Pods(v1.NamespaceDefault).Create(c.T.Context(), pod, metav1.CreateOptions{})
		return err
	})
	return pod.Name
}

// Pod returns a pod of CreatePod as it is now.
func (c *Cluster) Pod(name string) *v1.Pod {
	c.T.Helper()
	pod, err := c.Kube.CoreV1().Pods(v1.NamespaceDefault).Get(c.T.Context(), name, metav1.GetOptions{})
	require.NoError(c.T, err)
	return pod
}

// RunPods starts a sleeping pod on each Node, and returns their endpoints, which have the pods' names.
func (c *Cluster) RunPods(nodes ...*Node) []*Endpoint {
	c.T.Helper()
	var names []string
	for _, node := range nodes {
		names = append(names, c.CreatePod(node, ""))
	}
	var endpoints []*Endpoint
	for _, name := range names {
		var pod *v1.Pod
		c.Eventually(func() error {
			pod = c.Pod(name)
			if pod.Status.Phase != v1.PodRunning {
				return fmt.Errorf("%s is %s", name, pod.Status.Phase)
			}
			return nil
		})
		var addresses []string
		for _, address := range pod.Status.PodIPs {
			addresses = append(addresses, address.IP)
		}
		pid := c.processWith("HOSTNAME=" + name)
		endpoints = append(endpoints, network.NewEndpoint(name, fmt.Sprintf("/proc/%d/ns/net", pid), addresses...))
	}
	return endpoints
}

// processWith returns the one process of the sandbox that has a variable in its environment.
func (c *Cluster) processWith(variable string) int {
	c.T.Helper()
	files, err := filepath.Glob("/proc/[0-9]*/environ")
	require.NoError(c.T, err)
	var found []int
	for _, file := range files {
		content, _ := os.ReadFile(file) // The process may have ended.
		if bytes.Contains(append([]byte{0}, content...), []byte("\x00"+variable+"\x00")) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			found = append(found, pid)
		}
	}
	require.Len(c.T, found, 1, "processes with %s", variable)
	return found[0]
}
