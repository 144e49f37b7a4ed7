package provider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

// leases knows which leases this process holds, and until when.
//
// The library's leader elector tells nobody its identity or when it last renewed,
// and cannot be stopped. So its requests are observed on their way to the API
// server, which takes no permission or request of our own. There are two leases
// during a leader migration, and otherwise one.
type leases struct {
	mu            sync.Mutex
	client        coordinationclient.LeasesGetter
	renewDeadline time.Duration
	claims        map[types.NamespacedName]claim
	stopped       bool
}

// claim is what the elector has written, or tried to write, to one lease.
type claim struct {
	identity string
	// held is set once a write has succeeded.
	held bool
	// renewed is when the last write that succeeded was sent, or zero if the lease
	// has been changed by somebody else since. The time of the answer would be too
	// late: a process can be paused for longer than the lease before it reads one.
	renewed time.Time
}

var errStopping = errors.New("the process is stopping")

// observe makes the clients that are built from config from now on report their writes of leases.
func (l *leases) observe(config *rest.Config, renewDeadline time.Duration) error {
	client, err := coordinationclient.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("building a client for leases: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.client, l.renewDeadline, l.claims = client, renewDeadline, map[types.NamespacedName]claim{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return leaseObserver{l, next} })
	return nil
}

// validUntil returns the time until which no other process can be the leader. It
// is in the past if that is not known.
func (l *leases) validUntil() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	var oldest time.Time
	for _, claim := range l.claims {
		if !claim.held {
			continue
		}
		// The monotonic clock stands still while a machine is suspended, so the wall clock is asked too.
		if l.stopped || time.Since(claim.renewed.Round(0)) > l.renewDeadline {
			return time.Time{}
		}
		if oldest.IsZero() || claim.renewed.Before(oldest) {
			oldest = claim.renewed
		}
	}
	return oldest.Add(l.renewDeadline)
}

// stop keeps the elector from renewing or taking a lease from now on.
func (l *leases) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = true
}

// release gives up the leases that are still ours, so that a standby need not wait
// for them to run out. Call stop first.
func (l *leases) release(ctx context.Context) {
	l.mu.Lock()
	client, claims := l.client, maps.Clone(l.claims)
	l.mu.Unlock()
	for key, claim := range claims {
		// A renewal that was on its way makes the first attempt conflict.
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return releaseLease(ctx, client, key, claim.identity) })
		if err != nil && !apierrors.IsNotFound(err) {
			klog.ErrorS(err, "Could not give the lease up; a standby takes over when it runs out", "lease", key)
		}
	}
}

func releaseLease(ctx context.Context, client coordinationclient.LeasesGetter, key types.NamespacedName, identity string) error {
	lease, err := client.Leases(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil || ptr.Deref(lease.Spec.HolderIdentity, "") != identity {
		return err
	}
	lease.Spec.HolderIdentity = new("")
	if _, err := client.Leases(key.Namespace).Update(ctx, lease, metav1.UpdateOptions{}); err != nil {
		return err
	}
	klog.InfoS("Gave the lease up", "lease", key)
	return nil
}

// sending records that a write of a lease is about to be sent, or refuses it.
func (l *leases) sending(key types.NamespacedName, identity string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return errStopping
	}
	claim := l.claims[key]
	claim.identity = identity
	l.claims[key] = claim
	return nil
}

// answered records the status of a write that was sent at the given time.
func (l *leases) answered(key types.NamespacedName, sent time.Time, status int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	claim := l.claims[key]
	switch status {
	case http.StatusOK, http.StatusCreated:
		claim.held, claim.renewed = true, sent
	case http.StatusConflict:
		claim.renewed = time.Time{}
	}
	l.claims[key] = claim
}

// leaseObserver is the transport that reports to leases.
type leaseObserver struct {
	leases *leases
	next   http.RoundTripper
}

func (o leaseObserver) RoundTrip(request *http.Request) (*http.Response, error) {
	lease := writtenLease(request)
	if lease == nil {
		return o.next.RoundTrip(request)
	}
	key := types.NamespacedName{Namespace: lease.Namespace, Name: lease.Name}
	sent := time.Now()
	if err := o.leases.sending(key, ptr.Deref(lease.Spec.HolderIdentity, "")); err != nil {
		return nil, errors.Join(err, request.Body.Close())
	}
	response, err := o.next.RoundTrip(request)
	if err == nil {
		o.leases.answered(key, sent, response.StatusCode)
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport below, to close its connections.
func (o leaseObserver) WrappedRoundTripper() http.RoundTripper { return o.next }

// writtenLease returns the lease that a request writes, or nil for any other request.
func writtenLease(request *http.Request) *coordinationv1.Lease {
	if request.GetBody == nil || !strings.Contains(request.URL.Path, "/apis/"+coordinationv1.SchemeGroupVersion.String()+"/") {
		return nil
	}
	body, err := request.GetBody()
	if err != nil {
		return nil
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return nil
	}
	object, _ := runtime.Decode(scheme.Codecs.UniversalDeserializer(), data) // What does not decode is no lease.
	lease, _ := object.(*coordinationv1.Lease)
	return lease
}
