package provider

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/klog/v2"
)

// handoverTimeout keeps an API server that does not answer from delaying the exit.
// The lease then expires, as it does after a crash.
const handoverTimeout = 3 * time.Second

// untilStopped returns when run does, or once the process has handed over after a signal or
// a call of m.stop. The library's run never returns by itself once it has started.
func (m *manager) untilStopped(ctx context.Context, run func() error) error {
	signalled, restore := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer restore()
	ended := make(chan error, 1)
	go func() { ended <- run() }()
	select {
	case err := <-ended:
		return err
	case <-m.running.Done():
	case <-signalled.Done():
		m.stop(nil)
	}
	restore() // Another signal ends the process at once.

	// The order matters: nothing may be written once a standby can take the lease.
	klog.InfoS("Stopping")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handoverTimeout)
	defer cancel()
	select {
	case m.writing <- struct{}{}:
	case <-ctx.Done():
	}
	m.leases.release(ctx)
	if cause := context.Cause(m.running); cause != context.Canceled { //nolint:errorlint // A failure may wrap a cancellation.
		return cause
	}
	return nil
}
