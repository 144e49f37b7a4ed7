package provider

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
)

const renewDeadline = 10 * time.Second

// leaseServer is an API server that has one lease, and checks its version.
type leaseServer struct {
	lease coordinationv1.Lease
	// delay is how long an answer takes to be read.
	delay time.Duration
}

func (s *leaseServer) store(lease coordinationv1.Lease) {
	version, _ := strconv.Atoi(s.lease.ResourceVersion)
	s.lease = lease
	s.lease.ResourceVersion = strconv.Itoa(version + 1)
}

func (s *leaseServer) RoundTrip(request *http.Request) (*http.Response, error) {
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: http.NoBody}
	if written := writtenLease(request); written != nil {
		if written.ResourceVersion != s.lease.ResourceVersion {
			response.StatusCode = http.StatusConflict
			return response, nil
		}
		s.store(*written)
	}
	body, err := runtime.Encode(scheme.Codecs.LegacyCodec(coordinationv1.SchemeGroupVersion), &s.lease)
	response.Body = io.NopCloser(bytes.NewReader(body))
	time.Sleep(s.delay)
	return response, err
}

// elect has l observe a server, and returns a function that writes the lease as the elector does.
func elect(running context.Context, t *testing.T, l *leases, server *leaseServer) (renew func() error) {
	config := &rest.Config{Host: "http://127.0.0.1", Transport: server}
	require.NoError(t, l.observe(running, config, renewDeadline))
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "multiroute"}, Spec: coordinationv1.LeaseSpec{HolderIdentity: new("us")},
	}
	client := coordinationclient.NewForConfigOrDie(config).Leases(lease.Namespace)
	return func() error {
		updated, err := client.Update(t.Context(), lease, metav1.UpdateOptions{})
		if err == nil {
			lease = updated
		}
		return err
	}
}

// electing runs a test of leases in virtual time.
func electing(t *testing.T, test func(t *testing.T, l *leases, server *leaseServer, renew func() error)) {
	synctest.Test(t, func(t *testing.T) {
		server, l := &leaseServer{}, &leases{}
		test(t, l, server, elect(t.Context(), t, l, server))
	})
}

func (s *leaseServer) giveTo(holder string) {
	lease := *s.lease.DeepCopy()
	lease.Spec.HolderIdentity = &holder
	s.store(lease)
}

func TestLeaseIsValidFromWhenARenewalWasSent(t *testing.T) {
	electing(t, func(t *testing.T, l *leases, server *leaseServer, renew func() error) {
		require.True(t, l.validUntil().Before(time.Now()), "nothing is held yet")

		server.delay = 4 * time.Second
		sent := time.Now()
		require.NoError(t, renew())
		require.Equal(t, sent.Add(renewDeadline), l.validUntil())

		// The process is frozen with a successful answer waiting for it.
		server.delay = time.Minute
		require.NoError(t, renew())
		require.True(t, l.validUntil().Before(time.Now()))

		server.delay = 0
		require.NoError(t, renew())
		server.giveTo("us") // A new annotation changes the version like this.
		require.Error(t, renew())
		require.True(t, l.validUntil().After(time.Now()), "a conflict alone is harmless")
		server.giveTo("another")
		require.Error(t, renew())
		require.True(t, l.validUntil().Before(time.Now()), "another holder ends it early")
	})
}

func TestOnlyOurOwnLeaseIsReleased(t *testing.T) {
	for holder, want := range map[string]string{"us": "", "another": "another"} {
		electing(t, func(t *testing.T, l *leases, server *leaseServer, renew func() error) {
			require.NoError(t, renew())
			server.giveTo(holder)
			l.release(t.Context())
			require.Equal(t, want, *server.lease.Spec.HolderIdentity)
		})
	}
}

func TestSteppingDownStopsTheWritesAndThenGivesTheLeaseUp(t *testing.T) {
	m, server, cause := &manager{writing: make(chan struct{}, 1)}, &leaseServer{}, errors.New("EC2 does not answer")
	m.running, m.stop = context.WithCancelCause(t.Context())
	renew := elect(m.running, t, &m.leases, server)
	require.NoError(t, renew())
	m.writing <- struct{}{}

	var holderDuringLastRequest string
	err := m.untilStopped(t.Context(), func() error {
		m.stop(cause)
		time.Sleep(50 * time.Millisecond) // A handover that did not wait would be over by now.
		holderDuringLastRequest = *server.lease.Spec.HolderIdentity
		<-m.writing
		<-t.Context().Done()
		return nil
	})
	require.ErrorIs(t, err, cause)
	require.Equal(t, "us", holderDuringLastRequest)
	require.ErrorIs(t, renew(), context.Canceled)
	require.Empty(t, *server.lease.Spec.HolderIdentity)
}
