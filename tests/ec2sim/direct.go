package ec2sim

import (
	"math/rand/v2"
	"time"
)

// Direct is the service without HTTP, for a test that keeps its own time and decides
// when each request arrives, takes effect and is answered. It keeps no log of calls.
type Direct struct{ *Sim }

// NewDirect returns a service that owns the given world, and takes time and chance from the caller.
func NewDirect(w *World, now func() time.Time, random *rand.Rand) Direct {
	s := New(w)
	s.now, s.random = now, random
	return Direct{s}
}

// Refusal is an error as EC2 words it.
type Refusal struct {
	Status        int
	Code, Message string
}

// Throttles draws a token for a call, and reports whether there was none.
func (d Direct) Throttles(call Call) bool { return d.settings.Throttle && !d.takeToken(call) }

// Write carries out a call, and returns nil or EC2's refusal.
func (d Direct) Write(call Call, fault Fault) *Refusal {
	if err := d.execute(&call, fault, &document{}); err != nil {
		return &Refusal{err.status, err.code, err.message}
	}
	return nil
}

// Read returns the world as one read sees it, and Truth as it is. Neither is a copy, so look at once.
func (d Direct) Read() *World { return d.visible() }

// Truth is described with Read.
func (d Direct) Truth() *World { return d.world }

// ShownOnRoutes reports whether EC2 names an instance on the routes to its interfaces.
func (q Quirks) ShownOnRoutes(i *Instance) bool {
	return i != nil && (i.State != "terminated" || q.TerminatedKeepsID) && (i.State != "stopped" || !q.StoppedLosesID)
}

// Forwards reports whether a route to the instance, which may be nil, is active.
func (i *Instance) Forwards() bool {
	return i != nil && (i.State == "running" || i.State == "stopping" || i.State == "shutting-down")
}
