package e2e

import (
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// relay passes a process's connections on to the API server, and can delay their bytes.
type relay struct {
	// flag sends a process through the relay.
	flag              string
	requests, answers valve
}

// valve is one direction of all of a relay's connections.
type valve struct {
	shut    sync.RWMutex
	waiting atomic.Int32
}

// freeze delays bytes until thaw is called, which may be more than once.
func (v *valve) freeze() (thaw func()) {
	v.shut.Lock()
	return sync.OnceFunc(v.shut.Unlock)
}

type valveWriter struct {
	*valve
	to io.Writer
}

func (w valveWriter) Write(data []byte) (int, error) {
	w.waiting.Add(1)
	w.shut.RLock()
	w.waiting.Add(-1)
	w.shut.RUnlock()
	return w.to.Write(data)
}

func newRelay(l *scenario.Live) *relay {
	server, err := url.Parse(l.Cluster.REST.Host)
	require.NoError(l, err)
	listener, err := new(net.ListenConfig).Listen(l.Context(), "tcp", "127.0.0.1:0")
	require.NoError(l, err)
	l.Cleanup(func() { _ = listener.Close() })

	r := &relay{flag: "--master=https://" + listener.Addr().String()}
	pass := func(through *valve, to, from net.Conn) {
		_, _ = io.Copy(valveWriter{through, to}, from) // Either side may go at any time.
		_ = to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := new(net.Dialer).DialContext(l.Context(), "tcp", server.Host)
			if err != nil {
				_ = client.Close()
				continue
			}
			go pass(&r.requests, upstream, client)
			go pass(&r.answers, client, upstream)
		}
	}()
	return r
}
