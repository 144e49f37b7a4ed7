package vpc

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/internal/network"
)

func TestConvertTraffic(t *testing.T) {
	number := func(n int32) *int32 { return &n }
	for _, test := range []struct {
		protocol string
		from, to *int32
		want     network.Traffic
	}{
		{"-1", nil, nil, network.AllTraffic},
		{"-1", number(0), number(0), network.AllTraffic},
		{"tcp", number(80), number(443), network.Traffic{Protocol: network.TCP, From: 80, To: 443}},
		{"17", number(53), number(53), network.Traffic{Protocol: network.UDP, From: 53, To: 53}},
		{"4", number(1), number(2), network.Traffic{Protocol: 4, To: network.MaxPort}},
		{"icmp", number(-1), number(-1), network.Traffic{Protocol: network.ICMP, To: network.MaxPort}},
		{"1", number(8), number(-1), network.Traffic{Protocol: network.ICMP, From: 8, To: 8}},
		{"icmp", number(8), number(0), network.Traffic{Protocol: network.ICMP, From: 8, To: 8}},
		{"icmp", number(8), number(4), network.Traffic{Protocol: network.ICMP, From: 1, To: 0}},
		{"icmpv6", nil, nil, network.Traffic{Protocol: network.ICMPv6, To: network.MaxPort}},
	} {
		require.Equal(t, test.want, convertTraffic(&test.protocol, test.from, test.to), test.protocol)
	}
}
