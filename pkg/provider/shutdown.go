package provider

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	manager "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"
)

// handoverTimeout keeps an API server that does not answer from holding the exit up.
// The lease then runs out, as it does after a crash.
const handoverTimeout = 3 * time.Second

// untilSignal returns when run does, or once the process has been told to stop and
// has handed over. The library's run never returns by itself once it has started.
func (s *startup) untilSignal(ctx context.Context, run func() error) error {
	ctx, restore := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer restore()
	ended := make(chan error, 1)
	go func() { ended <- run() }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	restore() // A second signal ends the process at once.

	// The order matters: nothing may be written once a standby can take the lease.
	klog.InfoS("Stopping")
	s.leases.stop()
	s.stopControllers()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handoverTimeout)
	defer cancel()
	if stopped := s.routesStopped.Load(); stopped != nil {
		select {
		case <-*stopped:
		case <-ctx.Done():
		}
	}
	s.leases.release(ctx)
	return nil
}

// stoppable returns a controller that also stops when running ends.
func stoppable(running context.Context, original app.ControllerInitFuncConstructor) app.ControllerInitFuncConstructor {
	wrapped := original
	wrapped.Constructor = func(init app.ControllerInitContext, cfg *appconfig.CompletedConfig, provider cloudprovider.Interface) app.InitFunc {
		start := original.Constructor(init, cfg, provider)
		return func(leading context.Context, managerContext manager.ControllerContext) (controller.Interface, bool, error) {
			// A child of running has ended by the time that stopControllers returns.
			ctx, cancel := context.WithCancel(running)
			context.AfterFunc(leading, cancel)
			return start(ctx, managerContext)
		}
	}
	return wrapped
}
