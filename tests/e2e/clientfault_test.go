package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

func setFault(l *scenario.Live, fault func(ec2sim.Call) ec2sim.Fault) {
	l.Sim.Configure(func(s *ec2sim.Settings) { s.Fault = fault })
}

var openFinding = regexp.MustCompile(`(?m)^multiroute_findings\{.*\} [1-9].*$`)

func TestFaultOfTheWholeClientIsOneFinding(t *testing.T) {
	t.Parallel()
	for words, fault := range map[string]ec2sim.Fault{"RequestExpired": ec2sim.RequestExpired, "HTTP 407": ec2sim.ProxyAuthRequired} {
		t.Run(words, func(t *testing.T) {
			l := scenario.NewLive(t)
			// Reads work, so that there is something to write.
			setFault(l, ec2sim.Always(fault, ec2sim.Call.Write))
			nodes := l.Populate(24)
			process, m := withMetrics(l, "--controllers=route")
			l.Logged(process, words)
			const window = 12 * time.Second
			time.Sleep(window)

			end := l.Writes()[0].Time.Add(window)
			writes := l.Writes(func(c ec2sim.Call) bool { return c.Time.Before(end) })
			lines := strings.Count(process.Log(), words)
			t.Logf("%d writes in %s, and %d log lines with the error", len(writes), window, lines)
			require.LessOrEqual(t, len(writes), 30)
			require.LessOrEqual(t, lines, 5)
			l.Reported(harness.Unavailable, nodes...)
			findings := openFinding.FindAllString(m.reach(`multiroute_nodes{state="waiting"} 24`), -1)
			require.Len(t, findings, 1)
			require.True(t, strings.HasSuffix(findings[0], "} 1"), findings[0])

			setFault(l, ec2sim.Always(fault))
			l.Event(plan.ReadFailed, words)
			setFault(l, nil)
			l.Routed(nodes...)
		})
	}
}

func TestWrongClockIsCorrected(t *testing.T) {
	l := scenario.NewLive(t)
	setFault(l, ec2sim.Always(ec2sim.ClockSlow))
	l.Running()
	setFault(l, ec2sim.Always(ec2sim.ClockFast))
	l.Routed(l.Join("late", ec2sim.SubnetA, "100.96.9.0/24"))
	require.Empty(t, l.Events(plan.ReadFailed))
}

func TestMistypedClusterCIDRIsWarnedOfAndDeletesNothing(t *testing.T) {
	l := scenario.NewLive(t)
	nodes := l.Populate(2)
	grown := l.Join("grown", ec2sim.SubnetC, "172.24.0.0/24")
	vpn := harness.Launch(l.Sim, "vpn", ec2sim.PublicSubnet)
	l.Put("100.64.0.0/16", vpn.Interface, scenario.Zones...)
	kept := l.Keep()

	process := l.Spawn(harness.CCM, l.Args("--controllers=route", "--cluster-cidr=100.96.0.0/1,172.24.0.0/16", l.CloudConfig("[Routes]\nRemovalDelay = 0s\n")))
	l.Logged(process, "100.96.0.0/1 has host bits set, so the range really used is 0.0.0.0/1")
	l.Routed(append(nodes, grown)...)
	l.Settle()
	kept()
}
