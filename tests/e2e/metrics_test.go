package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

type metrics struct {
	*scenario.Live
	port string
}

// newMetrics also returns the flags that make a manager serve them.
func newMetrics(l *scenario.Live) (metrics, []string) {
	port, err := harness.FreePort(l.Context())
	require.NoError(l, err)
	return metrics{l, port}, []string{"--secure-port=" + port, "--authorization-always-allow-paths=/metrics"}
}

func withMetrics(l *scenario.Live, args ...string) (*harness.Process, metrics) {
	m, flags := newMetrics(l)
	return l.Spawn(harness.CCM, l.Args(append(args, flags...)...)), m
}

// reach waits until /metrics has all of the lines, and returns it.
func (m metrics) reach(lines ...string) (text string) {
	m.Helper()
	m.Within(time.Minute, func() (err error) {
		if text, err = harness.Get(m.Context(), m.port, "/metrics", ""); err != nil {
			return err
		}
		for _, line := range lines {
			if !strings.Contains(text, "\n"+line+"\n") {
				return fmt.Errorf("no %s among %s", line, regexp.MustCompile(`(?m)^multiroute.*`).FindAllString(text, -1))
			}
		}
		return nil
	})
	return text
}

func TestMetrics(t *testing.T) {
	l := scenario.NewLive(t)
	nodes := l.Populate(3)
	_, m := withMetrics(l, "--controllers=route", l.CloudConfig("[Routes]\nRouteQuota = 100\n"))
	l.Routed(nodes...)
	m.reach(
		`multiroute_routes_missing{table="rtb-0000000a"} 0`, `multiroute_table_routes{family="ipv4",table="rtb-0000000a"} 5`,
		`multiroute_table_route_quota 100`, `multiroute_route_latency_seconds_count 3`, `multiroute_repairs_total{table="rtb-0000000b"} 0`,
		`multiroute_ec2_requests_total{action="CreateRoute",code="OK"} 9`, `multiroute_ec2_request_duration_seconds_count{action="CreateRoute"} 9`,
		`multiroute_ready_latency_seconds_count 3`, `multiroute_nodes{state="ready"} 3`, `multiroute_routes_unclaimed 0`,
	)

	// A Node is refused, one is not on EC2, and one has left its instance running.
	l.Join("outside", ec2sim.SubnetA, "192.168.0.0/24")
	l.Register(harness.Machine{Name: "metal", ProviderID: "metal://1"})
	left := l.Join("left", ec2sim.SubnetA, "100.96.9.0/24")
	l.Routed(left)
	l.Delete(left)
	m.reach(
		`multiroute_nodes{state="ready"} 3`, `multiroute_nodes{state="refused"} 1`, `multiroute_nodes{state="ignored"} 1`,
		`multiroute_nodes{state="waiting"} 0`, `multiroute_routes_unclaimed 3`,
	)

	l.Deny(ec2sim.ToTable(ec2sim.TableA))
	l.Sim.Update(func(w *ec2sim.World) {
		w.Table(ec2sim.TableA).Wipe()
		w.Table(ec2sim.TableB).Wipe()
		w.Table(ec2sim.TableC).Tags = nil
	})
	text := m.reach(
		`multiroute_routes_missing{table="rtb-0000000a"} 3`, `multiroute_repairs_total{table="rtb-0000000b"} 3`,
		`multiroute_findings{reason="RouteWriteDenied"} 1`, `multiroute_findings{reason="SubnetNotCovered"} 1`, `multiroute_findings{reason="RouteConflict"} 0`,
	)
	require.NotContains(t, text, `multiroute_routes_missing{table="`+ec2sim.TableC, "a table that is no longer managed")
	require.NotContains(t, text, "node-0")
	require.Regexp(t, `\nmultiroute_last_sync_timestamp_seconds \d\.\d+e\+09\n`, text)

	// Everything that is exported is documented, and everything that is used is exported.
	exported := regexp.MustCompile(`# TYPE (multiroute_\w+)`).FindAllStringSubmatch(text, -1)
	require.Len(t, exported, 16)
	for _, name := range exported {
		require.Contains(t, scenario.Read(t, "docs/signals.md"), "`"+name[1])
	}
	for _, file := range []string{"docs/signals.md", "manifests/chart/files/alerts.yaml", "manifests/chart/files/dashboard.json"} {
		used := regexp.MustCompile(`multiroute_\w+`).FindAllString(scenario.Read(t, file), -1)
		require.NotEmpty(t, used, file)
		for _, name := range used {
			require.Regexp(t, `\n`+name+`[{ _]`, text, file)
		}
	}
}
