package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sort"
	"sync"
	"syscall"
	"time"
)

// AgentCommand is the plugin's hidden command that the pods run. Its one argument is a task in JSON.
const AgentCommand = "probe-agent"

// A task is what one pod does: it answers at a port, or it sends packets and reports.
// The plugin and the image may be of different releases, so fields may be added but never changed.
type task struct {
	Port int `json:"port"`
	// ServeSeconds is set for a server, which ends by itself after that time.
	ServeSeconds int64        `json:"serveSeconds,omitempty"`
	Peers        []netip.Addr `json:"peers,omitempty"`
	TCPOnly      bool         `json:"tcpOnly,omitempty"`
	To           string       `json:"to,omitempty"`
	DNS          netip.Addr   `json:"dns,omitzero"`
}

// results is a client's termination message, of which the kubelet keeps 4,096 bytes. Hence the short keys.
type results struct {
	// Peers parallels the task's.
	Peers []peerResult `json:"peers"`
	// ToAddress is the address that the task's To was tried at, if its name could be resolved.
	ToAddress netip.Addr `json:"toAddress,omitzero"`
	ToFailure string     `json:"toFailure,omitempty"`
	DNS       string     `json:"dns,omitempty"`
}

// peerResult is empty if all is well.
type peerResult struct {
	// TCP and UDP say how that protocol failed.
	TCP string `json:"t,omitempty"`
	UDP string `json:"u,omitempty"`
	// Seen is the source address that the peer saw, if it is not the sender's.
	Seen netip.Addr `json:"s,omitzero"`
	// MTU is the pod's, and Largest the size of the largest packet that arrives, if that is less.
	MTU     int `json:"m,omitempty"`
	Largest int `json:"l,omitempty"`
}

const (
	// A check fails only if every attempt does. That gives the route of a range that
	// a Node has just been given, for the probe's own pod, a few seconds to appear.
	attempts       = 4
	attemptTimeout = 1500 * time.Millisecond
	// The search for the largest packet loses many on purpose, so it waits less for each.
	searchTimeout = 300 * time.Millisecond

	// answerFormat has the address that a message came from, and the message's length.
	answerFormat = "%s %d\n"
	maxMessage   = 1<<16 - 1
)

// Agent does a pod's task. A client writes its results to a file.
func Agent(ctx context.Context, taskJSON, resultsFile string) error {
	var t task
	if err := json.Unmarshal([]byte(taskJSON), &t); err != nil {
		return fmt.Errorf("cannot read the task: %w", err)
	}
	if t.ServeSeconds > 0 {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(t.ServeSeconds)*time.Second)
		defer cancel()
		return serve(ctx, fmt.Sprint(":", t.Port))
	}
	text, err := json.Marshal(t.send(ctx))
	if err != nil {
		return err
	}
	return os.WriteFile(resultsFile, text, 0o600)
}

// serve answers TCP and UDP until the context ends. It ignores a failure to answer, which the client reports.
func serve(ctx context.Context, address string) error {
	var config net.ListenConfig
	tcp, err := config.Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer tcp.Close()
	udp, err := config.ListenPacket(ctx, "udp", address)
	if err != nil {
		return err
	}
	defer udp.Close()

	go func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			fmt.Fprintf(conn, answerFormat, addressOf(conn.RemoteAddr()), 0)
			conn.Close()
		}
	}()
	go func() {
		message := make([]byte, maxMessage)
		for length, from, err := udp.ReadFrom(message); err == nil; length, from, err = udp.ReadFrom(message) {
			_, _ = udp.WriteTo(fmt.Appendf(nil, answerFormat, addressOf(from), length), from)
		}
	}()
	<-ctx.Done()
	return nil
}

func addressOf(address net.Addr) netip.Addr {
	parsed, _ := netip.ParseAddrPort(address.String()) // That of a socket always has this form.
	return parsed.Addr().Unmap()
}

func (t task) send(ctx context.Context) results {
	r := results{Peers: make([]peerResult, len(t.Peers))}
	var running sync.WaitGroup
	for i, peer := range t.Peers {
		running.Go(func() { r.Peers[i] = checkPeer(ctx, netip.AddrPortFrom(peer, uint16(t.Port)), t.TCPOnly) })
	}
	if t.DNS.IsValid() {
		running.Go(func() { r.DNS = checkDNS(ctx, netip.AddrPortFrom(t.DNS, DNSPort)) })
	}
	if t.To != "" {
		r.ToAddress, r.ToFailure = checkWayOut(ctx, t.To)
	}
	running.Wait()
	return r
}

func checkPeer(ctx context.Context, peer netip.AddrPort, tcpOnly bool) (r peerResult) {
	var tcpSeen, udpSeen netip.Addr
	var mtu int
	var tcpErr, udpErr error
	var running sync.WaitGroup
	running.Go(func() { tcpSeen, _, tcpErr = exchange(ctx, "tcp", peer, 0, attemptTimeout) })
	if !tcpOnly {
		udpSeen, mtu, udpErr = exchange(ctx, "udp", peer, 1, attemptTimeout)
	}
	running.Wait()
	r.TCP, r.UDP, r.Seen = failureOf(tcpErr), failureOf(udpErr), cmp.Or(tcpSeen, udpSeen)
	if tcpOnly || udpErr != nil {
		return r
	}

	headers := 20 + 8
	if peer.Addr().Is6() {
		headers = 40 + 8
	}
	arrives := func(size int, timeout time.Duration) bool {
		_, _, err := exchange(ctx, "udp", peer, size-headers, timeout)
		return err == nil
	}
	if arrives(mtu, attemptTimeout) {
		return r
	}
	// A message of one byte has arrived, and one of the full size has not.
	smallest := headers + 1
	r.MTU, r.Largest = mtu, smallest+sort.Search(mtu-smallest-1, func(i int) bool { return !arrives(smallest+i+1, searchTimeout) })
	return r
}

var errNotOurServer = errors.New("the answer is not the probe's")

// exchange sends a message of some length, and reads the server's answer. Over TCP the server speaks first.
// It returns the source address that the server saw, if that is not the client's, and for UDP the MTU of the client's route.
func exchange(ctx context.Context, protocol string, peer netip.AddrPort, length int, timeout time.Duration) (rewritten netip.Addr, mtu int, err error) {
	err = attempt(ctx, timeout, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, protocol, peer.String())
		if err != nil {
			return err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
		if udp, isUDP := conn.(*net.UDPConn); isUDP {
			if mtu, err = forbidFragments(udp, peer.Addr().Is4()); err != nil {
				return err
			}
			if _, err := udp.Write(make([]byte, length)); err != nil {
				return err
			}
		}
		text := make([]byte, 100)
		size, err := conn.Read(text)
		if err != nil {
			return err
		}
		var source string
		var received int
		_, scanErr := fmt.Sscanf(string(text[:size]), answerFormat, &source, &received)
		seen, parseErr := netip.ParseAddr(source)
		if scanErr != nil || parseErr != nil || received != length {
			return errNotOurServer
		}
		if seen != addressOf(conn.LocalAddr()) {
			rewritten = seen
		}
		return nil
	})
	return rewritten, mtu, err
}

// checkWayOut opens a TCP connection, and sends nothing on it.
func checkWayOut(ctx context.Context, to string) (address netip.Addr, failure string) {
	// The dialer shares this time between a name's addresses, and the name has to be resolved first.
	err := attempt(ctx, 2*attemptTimeout, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", to)
		if err == nil {
			conn.Close()
		}
		return err
	})
	if failed, isNetwork := errors.AsType[*net.OpError](err); isNetwork && failed.Addr != nil {
		address = addressOf(failed.Addr)
	}
	return address, failureOf(err)
}

// attempt repeats a function until it succeeds. An attempt that fails early still takes its full time.
func attempt(ctx context.Context, timeout time.Duration, try func(context.Context) error) (err error) {
	for range attempts {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		if err = try(ctx); err == nil {
			cancel()
			return nil
		}
		<-ctx.Done()
		cancel()
	}
	return err
}

// failureOf words an error briefly enough that all of a client's results fit its termination message.
func failureOf(err error) string {
	_, isDNS := errors.AsType[*net.DNSError](err)
	switch {
	case err == nil:
		return ""
	case isDNS:
		return "its name cannot be resolved"
	case errors.Is(err, errNotOurServer):
		return "wrong answer"
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ECONNRESET):
		return "refused"
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		return "unreachable"
	}
	return "no answer"
}
