package provider

import (
	"context"
	"errors"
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
// server. There are two leases during a leader migration, and otherwise one.
type leases struct {
	mu            sync.Mutex
	client        coordinationclient.LeasesGetter
	renewDeadline time.Duration
	// renewed has each lease that the elector has tried to write, and when it sent the last write that
	// succeeded. The time of the answer would be too late, as a process can be frozen before it reads one.
	renewed map[leaseID]time.Time
	// lost is set once a lease of ours has been seen with another holder.
	lost bool
}

// leaseID names a lease, and this process as its holder.
type leaseID struct{ namespace, name, holder string }

// observe makes the clients that are built from config from now on report their writes of leases.
// Once running has ended, those writes are refused, so that the elector renews and acquires nothing.
func (l *leases) observe(running context.Context, config *rest.Config, renewDeadline time.Duration) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewDeadline, l.renewed = renewDeadline, map[leaseID]time.Time{}
	l.client, err = coordinationclient.NewForConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return leaseObserver{l, running.Err, next} })
	return err
}

// validUntil returns the time until which no other process can be the leader. It
// is in the past if that is not known.
func (l *leases) validUntil() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	var oldest time.Time
	for _, renewed := range l.renewed {
		if !renewed.IsZero() && (oldest.IsZero() || renewed.Before(oldest)) {
			oldest = renewed
		}
	}
	// The monotonic clock stands still while a machine is suspended, so the wall clock is asked too.
	if l.lost || time.Since(oldest.Round(0)) > l.renewDeadline {
		return time.Time{}
	}
	return oldest.Add(l.renewDeadline)
}

// release gives up the leases that are still ours, so that a standby need not wait
// for them to expire.
func (l *leases) release(ctx context.Context) {
	l.mu.Lock()
	written := maps.Clone(l.renewed)
	l.mu.Unlock()
	for id := range written {
		client := l.client.Leases(id.namespace)
		// A renewal that was on its way makes the first attempt conflict.
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			lease, err := client.Get(ctx, id.name, metav1.GetOptions{})
			if err != nil || idOf(lease) != id {
				return err
			}
			lease.Spec.HolderIdentity = new("")
			if _, err = client.Update(ctx, lease, metav1.UpdateOptions{}); err == nil {
				klog.InfoS("Gave the lease up", "lease", id.name)
			}
			return err
		})
		if err != nil && !apierrors.IsNotFound(err) {
			klog.ErrorS(err, "Could not give the lease up; a standby takes over when it expires", "lease", id.name)
		}
	}
}

func idOf(lease *coordinationv1.Lease) leaseID {
	return leaseID{lease.Namespace, lease.Name, ptr.Deref(lease.Spec.HolderIdentity, "")}
}

// leaseObserver is the transport that reports to leases.
type leaseObserver struct {
	*leases
	stopping func() error
	next     http.RoundTripper
}

func (o leaseObserver) RoundTrip(request *http.Request) (*http.Response, error) {
	lease := writtenLease(request)
	if lease == nil {
		return o.next.RoundTrip(request)
	}
	id, sent := idOf(lease), time.Now()
	o.mu.Lock()
	previous := o.renewed[id]
	o.renewed[id] = previous // A write may take effect without an answer, so release must know of it.
	o.mu.Unlock()
	if err := o.stopping(); err != nil {
		return nil, errors.Join(err, request.Body.Close())
	}

	response, err := o.next.RoundTrip(request)
	switch {
	case err != nil:
	case response.StatusCode == http.StatusOK || response.StatusCode == http.StatusCreated:
		o.mu.Lock()
		o.renewed[id] = sent
		o.mu.Unlock()
	case response.StatusCode == http.StatusConflict && !previous.IsZero():
		// Somebody has changed our lease. A new label or annotation is harmless, but a new holder is not.
		if current, err := o.client.Leases(id.namespace).Get(request.Context(), id.name, metav1.GetOptions{}); err == nil && idOf(current) != id {
			o.mu.Lock()
			o.lost = true
			o.mu.Unlock()
		}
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
	data, _ := io.ReadAll(body)                                              // The body is in memory.
	object, _ := runtime.Decode(scheme.Codecs.UniversalDeserializer(), data) // What does not decode is no lease.
	lease, _ := object.(*coordinationv1.Lease)
	return lease
}
