package podroutes

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

var update = flag.Bool("update", false, "rewrite the golden files, and the manual's samples of them")

var replayable = regexp.MustCompile(`^(status|plan|doctor|trace [^-]|graph)`)

// equalsFile compares a text with a file, or with -update writes it there.
func equalsFile(t *testing.T, path, text string) {
	t.Helper()
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
	require.Equal(t, read(t, path), text, "if the change is intended, run: go test ./pkg/podroutes -update")
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestGolden(t *testing.T) {
	healthy := func(*rig) {}
	damaged := func(r *rig) {
		r.sim.Update(func(w *ec2sim.World) {
			w.Table(ec2sim.TableB).Remove("100.96.0.0/24")
			w.Table(ec2sim.TableC).Put("100.96.1.0/24", "eni-0000dead")
		})
	}
	closed := func(r *rig) {
		r.sim.Update(func(w *ec2sim.World) {
			w.Group(ec2sim.NodeGroup).Ingress = ec2sim.AllTraffic("10.0.0.0/16")
			w.Table(ec2sim.TableB).Remove("100.96.0.0/24")
		})
	}
	vpcOnlyACL := func(r *rig) {
		r.sim.Update(func(w *ec2sim.World) {
			w.ACL(ec2sim.DefaultACL).Ingress = []ec2sim.ACLEntry{{Number: 100, Allow: true, Protocol: ec2sim.AnyProtocol, CIDR: "10.0.0.0/16"}}
			w.Subnet(ec2sim.PublicSubnet).Tags = ec2sim.Tags{"kubernetes.io/role/elb": "1"}
			w.NATGateway(ec2sim.NATB).State = "deleted"
		})
	}
	pods := func(r *rig) {
		r.add(pod("default", "web", "node-0", "100.96.0.7"), pod("shop", "db", "node-1", "100.96.1.9"))
	}
	left := func(r *rig) { r.deleteNodes(r.nodes[2]) }
	held := func(r *rig) { r.changeNode("node-2", hold) }
	// The third Node gets its routes after the first look.
	joining := func(r *rig) {
		r.changeNode("node-2", func(node *v1.Node) { hold(node); node.CreationTimestamp = metav1.Now() })
		r.sim.Update(func(w *ec2sim.World) { w.Table(ec2sim.TableB).Remove("100.96.2.0/24") })
		r.afterLook(func() {
			r.sim.Update(func(w *ec2sim.World) { route(w, "100.96.2.0/24", r.nodes[2].Interface) })
			require.NoError(r, r.kube.Tracker().Update(v1.SchemeGroupVersion.WithResource("nodes"), r.nodes[2].Node(), ""))
		})
	}
	// A Node has registered again with another pod CIDR, and a pod still uses the old one.
	moved := func(r *rig) {
		pods(r)
		r.changeNode("node-1", func(node *v1.Node) { node.Spec.PodCIDRs = []string{"100.96.7.0/24"} })
		r.sim.Update(func(w *ec2sim.World) { route(w, "100.96.7.0/24", r.nodes[1].Interface) })
	}

	for _, test := range []struct {
		file, command string
		change        func(*rig)
		code          int
	}{
		{"help.txt", "--help", healthy, 0},
		{"trace-help.txt", "trace --help", healthy, 0},
		{"status.txt", "status", damaged, 1},
		{"status.json", "status -o json", damaged, 1},
		{"status-wait.txt", "status --wait --timeout 10m", joining, 0},
		{"plan-deferred.txt", "plan", moved, 0},
		{"version.txt", "version", healthy, 0},
		{"plan.txt", "plan", damaged, 1},
		{"plan.yaml", "plan -o yaml", damaged, 1},
		{"doctor-clean.txt", "doctor --strict", healthy, 0},
		{"doctor.txt", "doctor", closed, 1},
		{"doctor.json", "doctor -o json", closed, 1},
		{"doctor-acl.txt", "doctor", vpcOnlyACL, 1},
		{"trace.txt", "trace pod/web shop/db --port 5432", pods, 0},
		{"trace-denied.txt", "trace node-0 node-1", closed, 1},
		{"trace.json", "trace node-0 node-1 -o json", damaged, 1},
		{"graph.dot", "graph", func(r *rig) { damaged(r); vpcOnlyACL(r) }, 1},
		{"cleanup.txt", "cleanup --stale --dry-run", left, 0},
		{"cleanup.json", "cleanup --stale --yes -o json", left, 0},
		{"release.txt", "release --yes", held, 0},
		{"release.json", "release --yes -o json", held, 0},
	} {
		t.Run(test.file, func(t *testing.T) {
			r := newInstalledRig(t, 3, "")
			test.change(r)
			out := r.run(strings.Fields(test.command)...)
			require.Equal(t, test.code, out.code, out.both)
			text := out.stdout
			if strings.Contains(test.command, "--wait") {
				text = out.both
			} else if replayable.MatchString(test.command) {
				r.requireReplay(out, strings.Fields(test.command)...)
			}
			if strings.HasSuffix(test.file, ".txt") {
				out.expect(test.code)
				text = fmt.Sprintf("$ kubectl podroutes %s\n%s", test.command, text)
			}
			equalsFile(t, "testdata/"+test.file, text)
		})
	}
	r := newInstalledRig(t, 3, "")
	equalsFile(t, "testdata/settings.txt", "$ kubectl podroutes plan -v\n"+r.run("plan", "-v").both)
	damaged(r)
	dump := regexp.MustCompile(`"Now": "[^"]+"`).ReplaceAllString(r.run("dump").stdout, `"Now": "2027-01-15T09:30:00Z"`)
	equalsFile(t, "testdata/dump.txt", "$ kubectl podroutes plan --from cluster.json\n"+r.run("plan", "--from", r.file(dump)).both)
}
