// Package ec2sim is a stateful stand-in for EC2, STS and instance metadata that
// the real AWS SDK talks to over HTTP. It follows EC2's documented error codes,
// filters, pages and route states. Where EC2's behaviour is not known for sure,
// Quirks chooses, so that tests can run both ways.
package ec2sim

import (
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Settings says how EC2 behaves. The zero value is fast, consistent and permissive.
type Settings struct {
	Quirks
	ReadLatency, WriteLatency time.Duration
	// LaterPageLatency is added for each page of a read but its first.
	LaterPageLatency time.Duration
	// WriteJitter and AnswerJitter add up to that much before and after a write takes
	// effect, so that writes and their answers overtake each other.
	WriteJitter, AnswerJitter time.Duration
	// Lag makes each read show the world as it was up to that long ago.
	Lag time.Duration
	// ReadAge chooses how far a read lags, up to Lag, in place of chance.
	ReadAge func() time.Duration
	// Throttle turns on EC2's default token buckets.
	Throttle bool
	// Quotas holds the routes per family of the tables that do not take 500.
	Quotas map[string]int
	// PageSize caps a page, unless tables are asked for by ID. EmptyPages puts an empty one before each.
	PageSize   int
	EmptyPages bool
	// ImpairedZone fails DescribeInstances if it names no ID, or one in this zone.
	ImpairedZone string
	// Deny is the IAM policy.
	Deny func(Call) bool
	// Fault may choose a failure for a call.
	Fault func(Call) Fault
	// BeforeWrite is called when a route is about to be replaced or deleted.
	BeforeWrite func(w *World, table *Table, old Route, call Call)
}

// Quirks are the less likely answers to what EC2's documentation leaves open.
type Quirks struct {
	// DuplicateCreateFails answers RouteAlreadyExists even for the same target.
	DuplicateCreateFails bool
	// StoppedTargetFails refuses a route to the interface of an instance that is not running.
	StoppedTargetFails bool
	// TerminatedKeepsID leaves instanceId on a route whose instance is terminated.
	TerminatedKeepsID bool
	// StoppedLosesID drops instanceId from a route whose instance is stopped.
	StoppedLosesID bool
	// TerminatedKeepsFields leaves the VPC, subnet and interfaces on a terminated instance.
	TerminatedKeepsFields bool
	// ReplaceNotFoundCode answers InvalidRoute.NotFound for a missing route.
	ReplaceNotFoundCode bool
	// ReplaceNeedsRoom fails ReplaceRoute in a full table.
	ReplaceNeedsRoom bool
	// LocalRoutesCount and BlackholesAreFree change what uses up the quota.
	LocalRoutesCount, BlackholesAreFree bool
	// SharedBucket makes all writes draw on one token bucket.
	SharedBucket bool
	// GroupRulesMissPods makes an inbound rule that names a security group match only the
	// addresses of that group's interfaces, and not the pods behind them. No API call shows it:
	// only the packets of tests/cluster do.
	GroupRulesMissPods bool
}

// Fault is a failure of the service itself.
type Fault uint8

// The faults.
const (
	NoFault Fault = iota
	// FailBefore and FailAfter answer 500, without and with taking effect.
	FailBefore
	FailAfter
	// Hang never answers and takes no effect. HangAfter takes effect first.
	Hang
	HangAfter
)

// Call is one request in the log.
type Call struct {
	// Time is when it arrived, and Answered when it was answered.
	Time, Answered time.Time
	Action         string
	Params         url.Values
	// Code is "OK" or the error's code. It is empty until the call is answered.
	Code string
	// Bytes is the size of a successful answer.
	Bytes int
	// AccessKey and Region are those that the request was signed with.
	AccessKey, Region string
	UserAgent         string
}

// Table returns the table that a call writes to.
func (c Call) Table() string { return c.Params.Get("RouteTableId") }

// Destination returns the destination that a call writes to.
func (c Call) Destination() string {
	return c.Params.Get("DestinationCidrBlock") + c.Params.Get("DestinationIpv6CidrBlock")
}

// Write reports whether a call asks for a change.
func (c Call) Write() bool {
	return !strings.HasPrefix(c.Action, "Describe") && !strings.HasPrefix(c.Action, "Get") &&
		c.Action != "AssumeRole" && c.Params.Get("DryRun") != "true"
}

// Sim is the service. It is an http.Handler.
type Sim struct {
	mu       sync.Mutex
	world    *World
	settings Settings
	// past holds the earlier worlds that a lagging read may still see.
	past    []past
	calls   []*Call
	buckets map[string]*rate.Limiter
	random  *rand.Rand
	now     func() time.Time
}

type past struct {
	world *World
	until time.Time
}

// New returns a service that owns the given world.
func New(w *World) *Sim {
	return &Sim{world: w, buckets: map[string]*rate.Limiter{}, random: rand.New(rand.NewPCG(1, 2)), now: time.Now}
}

// Update changes the world from outside the API.
func (s *Sim) Update(change func(*World)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remember()
	change(s.world)
}

// Configure changes the settings. Their functions are called with the service locked.
func (s *Sim) Configure(change func(*Settings)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change(&s.settings); s.settings.Lag == 0 {
		s.past = nil
	}
}

// World returns a copy of the world as it is now.
func (s *Sim) World() *World {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.world.clone()
}

// Calls returns the logged calls that match all of the given conditions.
func (s *Sim) Calls(conditions ...func(Call) bool) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	var calls []Call
	for _, call := range s.calls {
		if !slices.ContainsFunc(conditions, func(holds func(Call) bool) bool { return !holds(*call) }) {
			calls = append(calls, *call)
		}
	}
	return calls
}

// Action is a condition for Calls or Settings.Deny.
func Action(names ...string) func(Call) bool {
	return func(c Call) bool { return slices.Contains(names, c.Action) }
}

// ToTable is a condition that holds for the writes to a table.
func ToTable(id string) func(Call) bool { return func(c Call) bool { return c.Table() == id } }

// ToDestination is a condition that holds for the writes to a destination.
func ToDestination(cidr string) func(Call) bool {
	return func(c Call) bool { return c.Destination() == cidr }
}

// Since is a condition that holds for the calls that arrived at t or later.
func Since(t time.Time) func(Call) bool { return func(c Call) bool { return !c.Time.Before(t) } }

// UpstreamPolicy denies what upstream's documented IAM policy does not grant.
func UpstreamPolicy(c Call) bool {
	return Action("ReplaceRoute", "ModifyNetworkInterfaceAttribute", "DescribeNetworkInterfaces")(c)
}

// remember must be called before each change of the world.
func (s *Sim) remember() {
	if s.settings.Lag == 0 {
		return
	}
	now := s.now()
	s.past = slices.DeleteFunc(s.past, func(p past) bool { return now.Sub(p.until) > s.settings.Lag })
	if len(s.past) == 0 || s.past[len(s.past)-1].until.Before(now) {
		s.past = append(s.past, past{s.world.clone(), now})
	}
}

// visible returns the world that one read sees. The next may see an older one.
func (s *Sim) visible() *World {
	if s.settings.Lag > 0 {
		age := s.upTo(s.settings.Lag)
		if s.settings.ReadAge != nil {
			age = s.settings.ReadAge()
		}
		then := s.now().Add(-age)
		for _, p := range s.past {
			if then.Before(p.until) {
				return p.world
			}
		}
	}
	return s.world
}

// takeToken draws on the call's bucket.
func (s *Sim) takeToken(call Call) bool {
	name, size, refill := call.Action, 50, rate.Limit(5)
	switch {
	case strings.HasPrefix(name, "Describe"):
		size, refill = 100, 20
	case s.settings.SharedBucket:
		name = "mutating"
	case name == "ModifyNetworkInterfaceAttribute":
		size = 100
	}
	if s.buckets[name] == nil {
		s.buckets[name] = rate.NewLimiter(refill, size)
	}
	return s.buckets[name].AllowN(s.now(), 1)
}
