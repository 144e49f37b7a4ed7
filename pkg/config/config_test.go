package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"gopkg.in/gcfg.v1"
	upstream "k8s.io/cloud-provider-aws/pkg/providers/v1/config"

	"github.com/multiroute-ccm/multiroute/pkg/config"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/podcidr"
)

const clean = `[Global]
KubernetesClusterID = demo
[Routes]
TableID = rtb-0a, rtb-0b
TableTag = tier=private
TableTag = pods
FollowNodeSubnets = true
ExcludeTableID = rtb-0c
RemovalDelay = 90s
RouteQuota = 1000
DryRun = true
PodCIDRSource = cilium
HoldNodes = false
StartupTaint = example.com/routes
ClusterAlias = c-abc12, prod.example.com
ClusterCIDR = 100.96.0.0/11, fd00::/56
`

func edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }

func utf16(order unicode.Endianness) string {
	text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(edited("\n", "\r\n"))
	return text
}

var typed = map[string]string{
	"clean":           clean,
	"byte-order mark": "\ufeff" + clean,
	"CRLF":            edited("\n", "\r\n"),
	"CR":              edited("\n", "\r"),
	"doubled CR":      edited("\n", "\r\r\n"),
	"CR, then one LF": strings.TrimSuffix(edited("\n", "\r"), "\r") + "\n",
	"mixed line ends": edited("true\n", "true\r\n"),
	"CR in a comment": clean + "; was:\rDryRun = false\n",
	"UTF-16LE":        utf16(unicode.LittleEndian),
	"UTF-16BE":        utf16(unicode.BigEndian),
	"source's case":   edited("cilium", "Cilium"),
	"whole taint":     edited("example.com/routes", "example.com/routes=true:NoSchedule"),
	"taint's effect":  edited("example.com/routes", "'example.com/routes:NoSchedule'"),
	"aliases as tags": edited("c-abc12, ", "kubernetes.io/cluster/c-abc12=owned\nClusterAlias = c-abc12 KubernetesCluster="),
	"a CIDR per line": edited(", fd00", " ; was 10.0.0.0/8\nClusterCIDR =\nclustercidr = FD00"),
	"no last newline": strings.TrimSpace(clean),
	"letter case":     edited("[Routes]", "[ROUTES]", "[Global]", "[global]", "TableID", "tableid", "DryRun", "DRYRUN"),
	"indented":        edited("\n", " \n\t  ", "[Routes]", "[ Routes ]"),
	"no spaces":       edited(" = ", "=", ", ", ","),
	"comments":        "# [Route]\n" + edited("\n", " ; TableIdd = x \\\n", "true", "true # false"),
	"double quotes":   edited("rtb-0a, rtb-0b", `"rtb-0a", "rtb-0b"`, "tier=private", `"tier=private"`, "90s", `"90s"`),
	"single quotes":   edited("rtb-0a, rtb-0b", `'rtb-0a', 'rtb-0b'`, "tier=private", `'tier' = 'private'`, "90s", `'90s'`),
	"spaced list":     edited("rtb-0a, rtb-0b", "rtb-0a  rtb-0b , ", "rtb-0c", "rtb-0c,"),
	"repeated key":    edited("rtb-0a, rtb-0b", "rtb-0a\nTableID =\n[Other]\nx = y\n[Routes]\nTableID = rtb-0b"),
	"continued line":  edited("rtb-0a, rtb-0b", "rtb-0a, \\\n  rtb-0b"),
	"yes and on":      edited("Subnets = true", "Subnets = Yes", "DryRun = true", "DryRun = ON"),
	"bare switch":     edited("DryRun = true", "DryRun ; for now", "Subnets = true", "Subnets = True"),
	"other units":     edited("90s", "1M 30 s"),
	"not our concern": "[Route53]\nZone = x\n" + edited("[Routes]", "Unknown = 1\n[Routes]"),
}

func TestConfigAsPeopleTypeIt(t *testing.T) {
	for name, text := range typed {
		t.Run(name, func(t *testing.T) {
			cfg, err := config.Read(strings.NewReader(text))
			require.NoError(t, err)
			require.Equal(t, plan.Policy{
				TableIDs: []string{"rtb-0a", "rtb-0b"}, TableTags: []plan.Tag{{Key: "tier", Value: "private"}, {Key: "pods", AnyValue: true}},
				FollowNodeSubnets: true, ExcludeTableIDs: []string{"rtb-0c"}, RemovalDelay: 90 * time.Second, RouteQuota: 1000,
				ClusterAliases: []string{"c-abc12", "prod.example.com"},
			}, cfg.Policy)
			require.Equal(t, podcidr.Source("cilium"), cfg.PodCIDRSource)
			require.Equal(t, "[100.96.0.0/11 fd00::/56]", fmt.Sprint(cfg.Cluster().CIDRs))
			require.False(t, cfg.HoldNodes)
			require.Equal(t, "example.com/routes", cfg.StartupTaint)
			require.True(t, cfg.DryRun)
			require.Equal(t, "demo", cfg.Cluster().ID)
			require.Empty(t, cfg.Warnings)
		})
	}
}

var mistakes = map[string]string{
	edited("ExcludeTableID", "ExcludeTabelID"):                       `line 8: unknown key "ExcludeTabelID" in [Routes]; did you mean ExcludeTableID?`,
	edited("ExcludeTableID", "exclude_table_id"):                     `"exclude_table_id" in [Routes]; did you mean ExcludeTableID?`,
	edited("DryRun", "Dry Run"):                                      `"Dry Run" in [Routes]; did you mean DryRun?`,
	edited("\nTableID", "\nRouteTableID"):                            `"RouteTableID" in [Routes]; did you mean TableID?`,
	edited("DryRun =", "DryRun:"):                                    "write it as DryRun = value",
	edited("[Routes]", "[Route]"):                                    "line 3: unknown section [Route]; did you mean [Routes]?",
	edited("[Routes]", "[Rotues]"):                                   "did you mean [Routes]?",
	edited("[Routes]", "[Multiroute]"):                               "did you mean [Routes]?",
	edited("[Routes]", `[Routes "a"]`):                               "did you mean [Routes]?",
	edited("[Routes]", "[Routes"):                                    "line 3",
	edited("[Routes]\n", "[Routes] "):                                "not a valid INI file",
	edited("rtb-0c", "rtb-Oc"):                                       `line 8: [Routes] ExcludeTableID: "rtb-Oc" is not a route table ID`,
	edited("rtb-0c", "subnet-0c"):                                    "not a route table ID",
	edited("rtb-0c", "rtb-0c;rtb-0d"):                                "separate the items by commas",
	edited("rtb-0c", `"rtb-0c`):                                      "do not pair up",
	edited("rtb-0c", `rtb-0c\"`):                                     "line 8",
	edited("tier=private", "=private"):                               "no tag key",
	edited("90s", "90"):                                              "not a duration",
	edited("90s", "-1s"):                                             "not a duration",
	edited("1000", "1,000"):                                          "not a number",
	edited("DryRun = true", "DryRun = maybe"):                        "not true or false",
	edited("cilium", "flannel"):                                      `"flannel" is not auto, node, cilium or calico`,
	edited("example.com/routes", "pod routes"):                       "not the key of one taint",
	edited("example.com/routes", "a:NoSchedule,b:NoSchedule"):        "not the key of one taint",
	edited("example.com/routes", "node.kubernetes.io/unschedulable"): "managed by Kubernetes",
	edited("c-abc12, ", "c-abc12;"):                                  "separate the items by commas",
	edited(", fd00", "; fd00"):                                       "separate the items by commas",
	edited("/11", ""):                                                `line 16: [Routes] ClusterCIDR: "100.96.0.0" is not a CIDR`,
	edited("c-abc12", "c-*"):                                         "not a cluster ID",
	edited("c-abc12", "kubernetes.io/cluster/"):                      "not a cluster ID",
	"[\x00R\x00]\x00":                                                "NUL",
	clean + "; caf\xe9\n":                                            "line 17: the encoding is not UTF-8",
	clean + strings.Repeat("\n", 1<<20):                              "larger than 1 MiB",
}

func TestMistakesAreNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cloud.conf")
	for text, want := range mistakes {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := config.Load(path)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, path)
	}
}

func TestRoutesKeyInGlobalIsAcceptedWithAWarning(t *testing.T) {
	cfg, err := config.Read(strings.NewReader("[Global]\nRouteTableID = rtb-anything\nDryRun = true\n"))
	require.NoError(t, err)
	require.False(t, cfg.DryRun)
	require.Equal(t, []string{"rtb-anything"}, cfg.Policy.TableIDs)
	require.Equal(t, []string{"line 3: DryRun has no effect in [Global]; it belongs in [Routes]"}, cfg.Warnings)
}

func TestNoBreakSpaceInAValueOfUpstreamsIsWarnedOf(t *testing.T) {
	cfg, err := config.Read(strings.NewReader("[Global]\nKubernetesClusterID =\u00a0demo\nZone = eu-west-1a ; a\u00a0comment\n"))
	require.NoError(t, err)
	require.Len(t, cfg.Warnings, 1)
	require.Contains(t, cfg.Warnings[0], "line 2: the value of KubernetesClusterID has a no-break space")
}

func TestRegionAndCluster(t *testing.T) {
	for global, want := range map[string][3]string{
		"":                                        {},
		"Region=eu-west-1\nZone=us-gov-west-1a":   {"us-gov-west-1"},
		"Zone=us-west-2-lax-1a":                   {"us-west-2"},
		"VPC=vpc-1\nSubnetID=s":                   {},
		"VPC=vpc-1\nKubernetesClusterTag=c":       {"", "c"},
		"VPC=v\nRoleARN=r\nKubernetesClusterID=c": {"", "c", "v"},
	} {
		cfg, err := config.Read(strings.NewReader("[Global]\n" + global))
		require.NoError(t, err)
		require.Equal(t, want, [3]string{cfg.Region(), cfg.Cluster().ID, cfg.Cluster().VPC}, global)
	}
}

func TestDefaults(t *testing.T) {
	cfg, err := config.Load("")
	require.NoError(t, err)
	require.Equal(t, podcidr.Auto, cfg.PodCIDRSource)
	require.True(t, cfg.HoldNodes)
	require.Equal(t, "readiness.k8s.io/pod-routes", cfg.StartupTaint)

	cfg, err = config.Read(strings.NewReader("[Routes]\nPodCIDRSource =\nStartupTaint =\nClusterAlias =\n"))
	require.NoError(t, err)
	require.Equal(t, podcidr.Auto, cfg.PodCIDRSource)
	require.Empty(t, cfg.StartupTaint)
	require.Empty(t, cfg.Policy.ClusterAliases)
}

func TestParseClusterCIDR(t *testing.T) {
	for value, want := range map[string]struct{ cidrs, warning string }{
		" FD00::/32, 100.96.0.0/11":                 {cidrs: "[fd00::/32 100.96.0.0/11]"},
		"100.96.0.0/11,172.24.0.0/16 fd00::/32,":    {cidrs: "[100.96.0.0/11 172.24.0.0/16 fd00::/32]"},
		"100.096.000.000/11":                        {cidrs: "[100.96.0.0/11]"},
		"100.96.0.0/1":                              {"[0.0.0.0/1]", "100.96.0.0/1 has host bits set, so the range really used is 0.0.0.0/1; check the prefix length"},
		"fd00::1/32":                                {"[fd00::/32]", "fd00::1/32 has host bits set, so the range really used is fd00::/32; check the prefix length"},
		"100.96.0.0/11,100.96.0.0/11":               {"[100.96.0.0/11]", "100.96.0.0/11 is listed more than once"},
		"100.97.0.0/16,172.24.0.0/16,100.96.0.0/11": {"[172.24.0.0/16 100.96.0.0/11]", "100.97.0.0/16 lies inside 100.96.0.0/11, so only the wider range is used"},
	} {
		cidrs, warnings, err := config.ParseClusterCIDRs(value)
		require.NoError(t, err, value)
		require.Equal(t, want.cidrs, fmt.Sprint(cidrs))
		require.Equal(t, want.warning, strings.Join(warnings, "\n"))
	}
	for _, value := range []string{"", " , ", "100.96.0.0", "10.0.0.0/8;11.0.0.0/8", "0.0.0.0/0", "10.0.0.0/8,::/0"} {
		_, _, err := config.ParseClusterCIDRs(value)
		require.Error(t, err, value)
	}
}

func TestClusterCIDRFlagMustAgreeWithTheKey(t *testing.T) {
	cfg, err := config.Read(strings.NewReader(clean))
	require.NoError(t, err)
	for _, flag := range []string{"", "fd00::/56,100.96.0.0/11"} {
		require.NoError(t, cfg.UseClusterCIDRFlag(flag))
		require.Len(t, cfg.ClusterCIDRs, 2)
	}
	require.ErrorContains(t, cfg.UseClusterCIDRFlag("100.96.0.0/11"), "--cluster-cidr is [100.96.0.0/11], but [Routes] ClusterCIDR is [fd00::/56 100.96.0.0/11]")
}

// FuzzRead checks that whatever is accepted can be handed to upstream, and that no
// exclusion which gcfg itself would read is lost.
func FuzzRead(f *testing.F) {
	for _, text := range typed {
		f.Add(text)
	}
	for text := range mistakes {
		f.Add(text[:min(len(text), 1000)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		cfg, err := config.Read(strings.NewReader(text))
		if err != nil {
			return
		}
		require.NoError(t, gcfg.FatalOnly(gcfg.ReadStringInto(&upstream.CloudConfig{}, cfg.Text)))

		var plain struct {
			Routes struct{ ExcludeTableID []string }
		}
		require.NoError(t, gcfg.FatalOnly(gcfg.ReadStringInto(&plain, cfg.Text)))
		require.Len(t, cfg.Policy.ExcludeTableIDs, strings.Count(strings.Join(plain.Routes.ExcludeTableID, " "), "rtb-"))
	})
}
