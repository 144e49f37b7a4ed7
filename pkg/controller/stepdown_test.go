package controller_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/multiroute-ccm/multiroute/pkg/controller"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
	"github.com/multiroute-ccm/multiroute/tests/harness"
	"github.com/multiroute-ccm/multiroute/tests/scenario"
)

// answer takes the place of EC2's.
type answer func() (*http.Response, error)

// link is the way to EC2. While it has an answer, no request gets through.
type link struct {
	ec2.HTTPClient
	answer atomic.Pointer[answer]
}

func (l *link) Do(request *http.Request) (*http.Response, error) {
	if answer := l.answer.Load(); answer != nil {
		return (*answer)()
	}
	return l.HTTPClient.Do(request)
}

// outage is one way in which EC2 can fail every request.
type outage struct {
	fault  func(ec2sim.Call) ec2sim.Fault
	deny   func(ec2sim.Call) bool
	answer answer
}

// prepare returns what begins the outage, and what ends it. Call it before the controller starts.
func (o outage) prepare(r *rig) (begin, end func()) {
	options := r.sim.Client().Options()
	way := &link{HTTPClient: options.HTTPClient}
	options.HTTPClient = way
	r.adjust = func(o *controller.Options) { o.EC2 = vpc.NewClient(ec2.New(options), ec2sim.VPCID) }
	set := func(o outage) {
		r.sim.Configure(func(s *ec2sim.Settings) { s.Fault, s.Deny = o.fault, o.deny })
		if way.answer.Store(nil); o.answer != nil {
			way.answer.Store(&o.answer)
		}
	}
	return func() { set(o) }, func() { set(outage{}) }
}

var noAnswer = outage{fault: ec2sim.Always(ec2sim.Hang)}

func TestLeaderStepsDownWhenEC2StopsServingIt(t *testing.T) {
	inEach(t, map[string]outage{
		"no answer":           noAnswer,
		"refused credentials": {fault: ec2sim.Always(ec2sim.BadCredentials)},
		"no connection": {answer: func() (*http.Response, error) {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.EHOSTUNREACH}
		}},
	}, func(e *scenario.Env, r *rig, o outage) {
		begin, end := o.prepare(r)
		e.Running()
		e.Settle()
		begin()
		late := e.Join("late", ec2sim.SubnetA, "100.96.9.0/24")
		time.Sleep(2*time.Minute - syncPeriod)
		require.Zero(e, r.stepDowns.Load())
		// That leaves half a minute of three for a standby to take over and route the Node.
		time.Sleep(4 * syncPeriod)
		require.EqualValues(e, 1, r.stepDowns.Load())

		e.Kill()
		end()
		e.Start()
		e.InTables(syncPeriod, late)
	})
}

func TestLeaderThatEC2HasNeverAnsweredStepsDownToo(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		begin, _ := noAnswer.prepare(r)
		begin()
		e.Start()
		time.Sleep(150 * time.Second)
		require.EqualValues(e, 1, r.stepDowns.Load())
	})
}

func TestConnectionsThatAreResetDoNotKeepWaitingNodesBeingPatched(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		var port atomic.Int32
		begin, _ := outage{answer: func() (*http.Response, error) {
			return nil, &net.OpError{Op: "read", Net: "tcp", Source: &net.TCPAddr{Port: int(port.Add(1))}, Err: syscall.ECONNRESET}
		}}.prepare(r)
		e.Running()
		begin()
		e.Register(e.LaunchMany(3, 103)...)
		time.Sleep(3 * syncPeriod)
		before := r.patches()
		time.Sleep(8 * syncPeriod)
		require.Equal(e, before, r.patches())
	})
}

func TestLeaderStaysWhenAnotherWouldFareNoBetterWithEC2(t *testing.T) {
	throttle := func() (*http.Response, error) {
		const body = "<Response><Errors><Error><Code>RequestLimitExceeded</Code><Message>Request limit exceeded.</Message></Error></Errors></Response>"
		return &http.Response{StatusCode: http.StatusServiceUnavailable, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, nil
	}
	type story struct {
		outage
		// pauseEvery ends the outage for three passes, that often.
		pauseEvery time.Duration
	}
	inEach(t, map[string]story{
		"denials":                    {outage: outage{deny: func(ec2sim.Call) bool { return true }}},
		"throttling":                 {outage: outage{answer: throttle}},
		"server errors":              {outage: outage{fault: ec2sim.Always(ec2sim.FailBefore)}},
		"only writes get no answer":  {outage: outage{fault: ec2sim.Always(ec2sim.Hang, ec2sim.Call.Write)}},
		"outages that are too short": {outage: noAnswer, pauseEvery: 80 * time.Second},
	}, func(e *scenario.Env, r *rig, s story) {
		begin, end := s.prepare(r)
		e.Populate(3)
		e.Start()
		e.Settle()
		begin()
		e.Join("late", ec2sim.SubnetA, "100.96.9.0/24")
		for range 5 {
			time.Sleep(cmp.Or(s.pauseEvery, 2*time.Minute))
			if s.pauseEvery > 0 {
				end()
				time.Sleep(3 * syncPeriod)
				begin()
			}
		}
		require.Zero(e, r.stepDowns.Load())
		require.Positive(e, len(e.Events(plan.ReadFailed))+metric(e, "multiroute_findings"), "the outage was not noticed")
	})
}

// brokenWatch is the API server's answer to a request for a watch that will show nothing.
type brokenWatch func() (watch.Interface, error)

var (
	// silent is what a client gets from a restored etcd, for a resource version that lies in its future.
	silent          brokenWatch = func() (watch.Interface, error) { return watch.NewFake(), nil }
	tooManyRequests brokenWatch = func() (watch.Interface, error) { return nil, apierrors.NewTooManyRequests("try again later", 1) }
)

// breakableWatches returns a function that ends the watches that are opened from now on, and has later ones
// get an answer. With nil they work again.
func breakableWatches(client *clienttesting.Fake, tracker clienttesting.ObjectTracker) (breakThem func(brokenWatch)) {
	var mu sync.Mutex
	var open []watch.Interface
	var broken brokenWatch
	client.PrependWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		mu.Lock()
		defer mu.Unlock()
		if broken != nil {
			w, err := broken()
			return true, w, err
		}
		w, err := tracker.Watch(action.GetResource(), "", action.(clienttesting.WatchActionImpl).ListOptions)
		open = append(open, w)
		return true, w, err
	})
	return func(answer brokenWatch) {
		mu.Lock()
		defer mu.Unlock()
		broken = answer
		for _, w := range open {
			w.Stop()
		}
	}
}

func TestLeaderStepsDownWhenItsWatchOfTheNodesHasStopped(t *testing.T) {
	inEach(t, map[string]brokenWatch{"in silence": silent, "with 429": tooManyRequests}, func(e *scenario.Env, r *rig, answer brokenWatch) {
		nodes := e.Populate(3)
		breakWatches := breakableWatches(&r.kube.Fake, r.kube.Tracker())
		e.Start()
		e.Settle()
		breakWatches(answer)
		late := e.Join("late", ec2sim.SubnetA, "100.96.9.0/24")
		time.Sleep(6 * time.Minute)
		require.EqualValues(e, 1, r.stepDowns.Load())
		e.NeverRouted(late)

		e.Kill()
		breakWatches(nil)
		e.Start()
		e.InTables(syncPeriod, late)
		e.NeverCut(nodes...)
	})
}

// listsAhead is an API server whose every list has a Node that the watch has not shown, and never the same one.
type listsAhead struct {
	corev1.NodeInterface
	lists *atomic.Int32
}

func (l listsAhead) List(ctx context.Context, options metav1.ListOptions) (*v1.NodeList, error) {
	n := l.lists.Add(1)
	list, err := l.NodeInterface.List(ctx, options)
	if err == nil {
		passing := harness.Machine{Name: fmt.Sprint("passing-", n), ProviderID: fmt.Sprintf("i-%017x", 1000+n), CIDRs: []string{fmt.Sprintf("100.97.%d.0/24", n)}}
		list.Items = append(list.Items, *passing.Node())
	}
	return list, err
}

func TestLeaderStaysWhileItsWatchIsMerelyBehind(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		var lists atomic.Int32
		r.adjust = func(o *controller.Options) { o.LiveNodes = listsAhead{o.LiveNodes, &lists} }
		e.Running()
		time.Sleep(21 * time.Minute)
		require.Zero(e, r.stepDowns.Load())
		require.GreaterOrEqual(e, lists.Load(), int32(4))
	})
}

func TestListThatFailsIsAFindingAndNoCauseToStepDown(t *testing.T) {
	inVirtualTime(t, func(e *scenario.Env, r *rig) {
		e.Running()
		// The watch goes on, so only the periodic list meets the failure.
		allow := r.refuse("list", func(clienttesting.Action) bool { return true })
		time.Sleep(5 * time.Minute)
		e.Event(plan.ReadFailed, "forbidden")
		time.Sleep(10 * time.Minute)
		require.Zero(e, r.stepDowns.Load())

		allow()
		time.Sleep(syncPeriod + 6*time.Second)
		require.Zero(e, findings(e, plan.ReadFailed))
		require.Len(e, e.Ended(plan.ReadFailed), 1)
	})
}
