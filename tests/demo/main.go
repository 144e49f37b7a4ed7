// Command demo routes a simulated three-zone VPC with the built binaries.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
)

var zones = []string{ec2sim.TableA, ec2sim.TableB, ec2sim.TableC}

func main() {
	keep := flag.Bool("keep", false, "stay up at the end, until interrupted")
	flag.Parse()
	ctx, stop := harness.Interruptible()
	err := run(ctx, *keep)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "The demo did not finish:", err)
		os.Exit(1)
	}
}

type demo struct {
	*harness.Cluster
	ccm      *harness.Process
	machines []harness.Machine
}

func run(ctx context.Context, keep bool) (err error) {
	say("Starting etcd, kube-apiserver and a simulated EC2 on loopback")
	cluster, err := harness.Start(ec2sim.ThreeZones())
	if err != nil {
		return err
	}
	defer func() {
		say("Stopping")
		err = errors.Join(err, cluster.Stop())
	}()
	d := &demo{Cluster: cluster}
	d.Sim.Configure(func(s *ec2sim.Settings) { s.ReadLatency, s.WriteLatency = 50*time.Millisecond, 150*time.Millisecond })
	d.printTables()

	say("Starting bin/aws-cloud-controller-manager, with no cloud config")
	if d.ccm, err = d.Run(harness.CCM, d.Args("--route-reconciliation-period=2s", "--leader-elect", "--leader-elect-resource-name=multiroute")); err != nil {
		return err
	}
	for _, act := range []func(context.Context) error{d.join, d.leave, d.wipe, d.disassociate} {
		if err := act(ctx); ctx.Err() != nil {
			return errors.New("interrupted")
		} else if err != nil {
			return fmt.Errorf("%w\nThe controller's log:\n%s", err, d.ccm.Log())
		}
	}
	if keep {
		return d.stay(ctx)
	}
	return nil
}

func say(text string) { fmt.Printf("\n==> %s\n", text) }

// converge waits for a check to hold, and prints the tables.
func (d *demo) converge(ctx context.Context, check func(*ec2sim.World) error) error {
	err := harness.Poll(ctx, 50*time.Millisecond, 2*time.Minute, func() error {
		w := d.Sim.World()
		problems := []error{check(w)}
		for _, m := range d.machines {
			problems = append(problems, m.RoutedIn(w, zones...))
		}
		return errors.Join(problems...)
	})
	d.printTables()
	return err
}

func (d *demo) join(ctx context.Context) error {
	say("Four Nodes join, across the three zones")
	for n := range 4 {
		m := harness.LaunchNth(d.Sim, n)
		d.machines = append(d.machines, m)
		if err := m.Register(ctx, d.Kube); err != nil {
			return err
		}
	}
	return d.converge(ctx, func(*ec2sim.World) error {
		for _, m := range d.machines {
			if node, err := d.Kube.CoreV1().Nodes().Get(ctx, m.Name, metav1.GetOptions{}); err != nil || harness.Network(node) != harness.Routed {
				return errors.Join(fmt.Errorf("%s is not reported as routed", m.Name), err)
			}
		}
		return nil
	})
}

func (d *demo) leave(ctx context.Context) error {
	leaver := d.machines[3]
	d.machines = d.machines[:3]
	say(leaver.Name + " is terminated (a new leader deletes nothing in its first 10 s)")
	d.Sim.Update(func(w *ec2sim.World) { w.Instance(leaver.Instance).State = "terminated" })
	if err := d.Kube.CoreV1().Nodes().Delete(ctx, leaver.Name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return d.converge(ctx, func(w *ec2sim.World) error { return leaver.GoneFrom(w, zones...) })
}

func (d *demo) wipe(ctx context.Context) error {
	say("Something wipes zone b's pod routes, as a Terraform apply can")
	d.Sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Wipe() })
	d.printTables()
	say("The controller puts them back")
	return d.converge(ctx, func(*ec2sim.World) error { return nil })
}

func (d *demo) disassociate(ctx context.Context) error {
	say("Zone c's subnet loses its association, and falls back to the main table")
	d.Sim.Update(func(w *ec2sim.World) { w.Subnet(ec2sim.SubnetC).Table = "" })
	say("kubectl podroutes doctor --cluster-cidr " + ec2sim.ClusterCIDR)
	out, err := d.Command(ctx, harness.Plugin, "doctor", "--cluster-cidr", ec2sim.ClusterCIDR).CombinedOutput()
	fmt.Print(string(out))
	if err == nil || !strings.Contains(string(out), "SubnetNotCovered") {
		return errors.New("doctor did not find the broken association")
	}
	return nil
}

func (d *demo) stay(ctx context.Context) error {
	kubectl, err := harness.Tool(ctx, "kubectl")
	if err != nil {
		return err
	}
	say("Still running; Ctrl-C stops it. In another shell:")
	fmt.Println("unset AWS_PROFILE AWS_SESSION_TOKEN")
	// Version 1 of the AWS CLI reads only AWS_DEFAULT_REGION.
	own := []string{"AWS_REGION=" + ec2sim.Region, "AWS_DEFAULT_REGION=" + ec2sim.Region, "KUBECONFIG=" + d.Kubeconfig}
	for _, variable := range append(harness.AWSEnv(d.Endpoint), own...) {
		fmt.Println("export " + variable)
	}
	fmt.Printf(`export PATH="%s:$PATH:%s"

kubectl get nodes
kubectl podroutes status --cluster-cidr %s
aws ec2 describe-route-tables
aws ec2 associate-route-table --subnet-id %s --route-table-id %s
tail -f %s
`, filepath.Dir(harness.Plugin), filepath.Dir(kubectl), ec2sim.ClusterCIDR, ec2sim.SubnetC, ec2sim.TableC, d.ccm.LogFile)
	<-ctx.Done()
	return nil
}
