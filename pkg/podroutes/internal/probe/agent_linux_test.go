package probe

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/harness"
)

var loopback = netip.MustParseAddr("127.0.0.1")

func freePort(t *testing.T) int {
	text, err := harness.FreePort(t.Context())
	require.NoError(t, err)
	port, err := strconv.Atoi(text)
	require.NoError(t, err)
	return port
}

func TestAClientReportsAHealthyServer(t *testing.T) {
	t.Parallel()
	port, file := freePort(t), filepath.Join(t.TempDir(), "results")
	go func() { _ = serve(t.Context(), fmt.Sprint("127.0.0.1:", port)) }() // The client fails if this does.
	require.NoError(t, Agent(t.Context(), fmt.Sprintf(`{"port": %d, "peers": ["127.0.0.1"], "to": "127.0.0.1:%[1]d"}`, port), file))
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	require.JSONEq(t, `{"peers": [{}]}`, string(text))
}

func TestAClientReportsClosedPorts(t *testing.T) {
	t.Parallel()
	port := freePort(t)
	got := task{Port: port, Peers: []netip.Addr{loopback}, To: fmt.Sprint("127.0.0.1:", port)}.send(t.Context())
	require.Equal(t, results{Peers: []peerResult{{TCP: "refused", UDP: "refused"}}, ToAddress: loopback, ToFailure: "refused"}, got)
}

func TestAClientFindsTheLargestPacketAndTheAddressSeen(t *testing.T) {
	t.Parallel()
	const largest, headers = 65000, 28
	server, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopback, uint16(freePort(t)))))
	require.NoError(t, err)
	defer server.Close()
	go func() {
		message := make([]byte, maxMessage)
		for length, from, err := server.ReadFrom(message); err == nil; length, from, err = server.ReadFrom(message) {
			if length+headers <= largest {
				_, _ = server.WriteTo(fmt.Appendf(nil, answerFormat, "10.0.1.5", length), from)
			}
		}
	}()
	got := checkPeer(t.Context(), server.LocalAddr().(*net.UDPAddr).AddrPort(), false)
	require.Equal(t, peerResult{TCP: "refused", Seen: netip.MustParseAddr("10.0.1.5"), MTU: 65535, Largest: largest}, got)
}

func TestTheLongestResultsFitATerminationMessage(t *testing.T) {
	longest := netip.MustParseAddr("2001:1db8:1111:2222:3333:4444:5555:6666")
	worst := peerResult{TCP: failureOf(errNotOurServer), Seen: longest, MTU: 65535, Largest: 65534}
	text, err := json.Marshal(results{Peers: slices.Repeat([]peerResult{worst}, 2*(DefaultSample-1)), ToAddress: longest, ToFailure: failureOf(&net.DNSError{}), DNS: "20 of 20 lookups did not find the name"})
	require.NoError(t, err)
	require.LessOrEqual(t, len(text), 4096)
}
