package harness

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

var controlPlaneDir = sync.OnceValues(func() (string, error) {
	log.SetLogger(logr.Discard())
	return ToolDir(context.Background(), "kube-apiserver")
})

// Cluster is a control plane, a simulated EC2 and the processes started against them.
type Cluster struct {
	Sim  *ec2sim.Sim
	Kube kubernetes.Interface
	// REST and Kubeconfig are an administrator's.
	REST       *rest.Config
	Kubeconfig string
	// Endpoint is where processes are told to find AWS. It starts as the simulator's URL.
	Endpoint string
	// Dir holds the cluster's files until Stop.
	Dir string

	controlPlane *envtest.Environment
	server       *httptest.Server
	processes    []*Process
}

// Option changes the control plane before it starts.
type Option func(*envtest.Environment)

// Start starts a control plane, and a simulator of the given world.
func Start(world *ec2sim.World, options ...Option) (*Cluster, error) {
	return StartOn(ec2sim.New(world), options...)
}

// StartOn is Start for a simulator that exists already.
func StartOn(sim *ec2sim.Sim, options ...Option) (_ *Cluster, err error) {
	assets, err := controlPlaneDir()
	if err != nil {
		return nil, err
	}
	c := &Cluster{Sim: sim}
	if c.Dir, err = os.MkdirTemp("", "multiroute-"); err != nil {
		return nil, err
	}
	c.server = httptest.NewServer(c.Sim)
	c.Endpoint = c.server.URL
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Stop())
		}
	}()

	c.controlPlane = &envtest.Environment{
		BinaryAssetsDirectory: assets, UseExistingCluster: new(false),
		ControlPlaneStartTimeout: 3 * time.Minute, ControlPlaneStopTimeout: time.Minute,
	}
	c.controlPlane.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	for _, option := range options {
		option(c.controlPlane)
	}
	if c.REST, err = c.controlPlane.Start(); err != nil {
		return nil, fmt.Errorf("starting the control plane: %w", err)
	}
	if c.Kube, err = kubernetes.NewForConfig(c.REST); err != nil {
		return nil, err
	}
	c.Kubeconfig, err = c.WriteFile("kubeconfig", string(c.controlPlane.KubeConfig))
	return c, err
}

// KubeconfigFor returns the path of a kubeconfig for a new user.
func (c *Cluster) KubeconfigFor(name string, groups ...string) (string, error) {
	user, err := c.controlPlane.AddUser(envtest.User{Name: name, Groups: groups}, nil)
	if err != nil {
		return "", err
	}
	kubeconfig, err := user.KubeConfig()
	if err != nil {
		return "", err
	}
	return c.WriteFile("kubeconfig", string(kubeconfig))
}

// WriteFile writes a new file into Dir, and returns its path.
func (c *Cluster) WriteFile(name, content string) (string, error) {
	file, err := os.CreateTemp(c.Dir, "*-"+name)
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(content)
	return file.Name(), errors.Join(err, file.Close())
}

// Stop ends everything that the cluster has started, and removes its files.
func (c *Cluster) Stop() error {
	for _, process := range c.processes {
		process.Kill()
	}
	c.server.CloseClientConnections()
	c.server.Close()
	return errors.Join(c.controlPlane.Stop(), os.RemoveAll(c.Dir))
}
