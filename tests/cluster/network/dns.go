//go:build linux

package network

import (
	"bytes"
	"net"
	"net/netip"
)

// ServeDNS answers at UDP port 53 that kubernetes.default.svc.cluster.local is the router, and that no other name exists.
func (e *Endpoint) ServeDNS() error {
	return e.do(func() error {
		conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(e.IPv4, 53)))
		if err != nil {
			return err
		}
		go func() {
			query := make([]byte, 512)
			for size, client, err := conn.ReadFrom(query); err == nil; size, client, err = conn.ReadFrom(query) {
				_, _ = conn.WriteTo(dnsAnswer(query[:size]), client) // The client notices a lost answer.
			}
		}()
		return nil
	})
}

// dnsAnswer follows RFC 1035, section 4.1. A query has a header, and then a name that ends with 0, a type and a class.
func dnsAnswer(query []byte) []byte {
	const headerSize, noSuchName, typeA = 12, 3, 1
	name, rest, _ := bytes.Cut(query[headerSize:], []byte{0})
	answer := append([]byte{query[0], query[1], 0x85, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[headerSize:headerSize+len(name)+5]...)
	if string(name) != "\x0akubernetes\x07default\x03svc\x07cluster\x05local" {
		answer[3] |= noSuchName
	} else if rest[1] == typeA {
		answer[7] = 1 // One record follows: a pointer to the name, its type, class and lifetime, and 4 bytes of address.
		answer = append(append(answer, 0xc0, headerSize, 0, typeA, 0, 1, 0, 0, 0, 0, 0, 4), netip.MustParseAddr(RouterAddress).AsSlice()...)
	}
	return answer
}
