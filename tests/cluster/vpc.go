//go:build linux

// Package cluster runs a real Kubernetes cluster on one machine: kubelets and
// containerd on the instances of a simulated VPC that carries real packets.
// It needs Linux and root, and runs only inside sandbox.sh.
//
// There are three sizes. NewVPC is the network alone. StartControlPlane adds an API
// server, for Nodes that a test registers itself. Start adds all that real Nodes need.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/cluster/network"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

// T is the part of testing.T that the demo has too.
type T interface {
	require.TestingT
	Helper()
	Context() context.Context
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
}

// Endpoint is a host or a pod.
type Endpoint = network.Endpoint

const (
	// Port is the port to use when any will do.
	Port = 8080
	// timeout ends every wait. It is long, because speed is not these tests' business.
	timeout = 3 * time.Minute
)

// VPC is a simulator, and the network that forwards by its state.
type VPC struct {
	T       T
	Sim     *ec2sim.Sim
	Network *network.Network
}

// NewVPC builds the network of a world.
func NewVPC(t T, w *ec2sim.World) *VPC {
	t.Helper()
	require.True(t, InSandbox(), "the real cluster runs only inside tests/cluster/sandbox.sh")
	v := &VPC{T: t, Sim: ec2sim.New(w)}
	var err error
	v.Network, err = network.New(v.Sim)
	require.NoError(t, err)
	return v
}

// Update changes the world. When it returns, the network forwards by the new state.
func (v *VPC) Update(change func(*ec2sim.World)) {
	v.T.Helper()
	v.Sim.Update(change)
	v.Sync()
}

// Sync brings the network up to date, after the simulator's world or quirks were changed directly.
func (v *VPC) Sync() {
	v.T.Helper()
	require.NoError(v.T, v.Network.Sync())
}

// Host returns an instance's endpoint.
func (v *VPC) Host(instance string) *Endpoint {
	v.T.Helper()
	v.Sync()
	host := v.Network.Host(instance)
	require.NotNil(v.T, host, "there is no instance %s", instance)
	return host
}

// BarePod puts a pod with no kubelet and no Pod object on a machine. It has the tenth address of each pod CIDR.
func (v *VPC) BarePod(m harness.Machine) *Endpoint {
	v.T.Helper()
	var addresses []string
	for _, cidr := range m.CIDRs {
		address := netip.MustParsePrefix(cidr).Addr()
		for range 10 {
			address = address.Next()
		}
		addresses = append(addresses, address.String())
	}
	pod, err := v.Network.AddPod(v.Host(m.Instance), "pod-on-"+m.Name, addresses...)
	require.NoError(v.T, err)
	return pod
}

// Reaches reports whether a connection gets there and back. The protocol is "tcp4", "udp4",
// "tcp6" or "udp6". A blocked connection takes a second, and several can be tried at once.
func (v *VPC) Reaches(from, to *Endpoint, protocol string, port uint16) bool {
	_, err := network.Connect(v.T.Context(), from, to, protocol, port)
	if err != nil && !errors.Is(err, network.ErrBlocked) {
		v.T.Errorf("%v", err)
	}
	return err == nil
}

// Attempt is the outcome of one connection.
type Attempt struct {
	From, To *Endpoint
	Protocol string
	// Err is also set if the connection works, but its source address was changed on the way.
	Err error
}

// TryAll tries TCP and UDP, in each family that both ends have, from each client to each server but itself.
func (v *VPC) TryAll(clients, servers []*Endpoint) []Attempt {
	var attempts []Attempt
	for _, from := range clients {
		for _, to := range servers {
			for _, protocol := range []string{"tcp4", "udp4", "tcp6", "udp6"} {
				if from != to && from.Address(protocol).IsValid() && to.Address(protocol).IsValid() {
					attempts = append(attempts, Attempt{From: from, To: to, Protocol: protocol})
				}
			}
		}
	}
	require.NotEmpty(v.T, attempts)
	var running sync.WaitGroup
	for i, a := range attempts {
		running.Go(func() {
			seen, err := network.Connect(v.T.Context(), a.From, a.To, a.Protocol, Port)
			if err == nil && seen != a.From.Address(a.Protocol) {
				err = fmt.Errorf("%s from %s to %s was masqueraded as %s", a.Protocol, a.From.Name, a.To.Name, seen)
			}
			attempts[i].Err = err
		})
	}
	running.Wait()
	return attempts
}

// AllReach returns an error unless all of TryAll's connections work.
func (v *VPC) AllReach(clients, servers []*Endpoint) error {
	var err error
	for _, attempt := range v.TryAll(clients, servers) {
		err = errors.Join(err, attempt.Err)
	}
	return err
}

// NoneReach returns an error unless all of TryAll's connections are blocked.
func (v *VPC) NoneReach(clients, servers []*Endpoint) error {
	var err error
	for _, a := range v.TryAll(clients, servers) {
		if !errors.Is(a.Err, network.ErrBlocked) {
			err = errors.Join(err, fmt.Errorf("%s from %s to %s is not blocked", a.Protocol, a.From.Name, a.To.Name), a.Err)
		}
	}
	return err
}

// Eventually waits until a check returns nil.
func (v *VPC) Eventually(check func() error) {
	v.T.Helper()
	require.NoError(v.T, harness.Poll(v.T.Context(), 250*time.Millisecond, timeout, check))
}
