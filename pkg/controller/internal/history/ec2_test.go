package history

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/loop"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// callTimeout is when package vpc gives up on a request.
const callTimeout = 15 * time.Second

// ec2 plays package vpc and the network between the loop and the simulator.
type ec2 struct {
	ec2sim.Direct
	h      *history
	quirks ec2sim.Quirks
	// upstreamIAM is a role that can neither replace a route nor change one interface of several.
	upstreamIAM bool
	// lag is how far reads can trail writes, and slowReads is the most that slowness adds to one.
	lag, slowReads time.Duration

	ec2Failures
	// quotas holds the routes per family of the tables that take few.
	quotas map[string]int

	// writes holds a controller's last change to each route and, with no destination, anybody else's to each table.
	writes map[slot]write
	// foreignSince holds when somebody else last made each route, and foreignTimes how often they have.
	foreignSince map[slot]time.Time
	foreignTimes map[slot]int
}

type ec2Failures struct {
	// Each of faults happens to one call in ten.
	faults                    []ec2sim.Fault
	expired                   bool
	impairedZone, deniedTable string
}

type slot struct {
	table       string
	destination netip.Prefix
}

type write struct {
	by *controller
	at time.Time
}

func newEC2(h *history) *ec2 {
	e := &ec2{
		h: h, Direct: ec2sim.NewDirect(ec2sim.ThreeZones(), func() time.Time { return h.now }, h.Rand), upstreamIAM: h.chance(2),
		lag: oneOf(h, 0, 2*time.Second, 8*time.Second), slowReads: oneOf(h, 0, 0, 0, 0, 3*time.Second, 7*time.Second),
		quotas: map[string]int{}, writes: map[slot]write{}, foreignSince: map[slot]time.Time{}, foreignTimes: map[slot]int{},
	}
	e.quirks = ec2sim.Quirks{
		DuplicateCreateFails: h.chance(2), StoppedTargetFails: h.chance(2), TerminatedKeepsID: h.chance(2), StoppedLosesID: h.chance(2),
		TerminatedKeepsFields: h.chance(2), ReplaceNotFoundCode: h.chance(2), ReplaceNeedsRoom: h.chance(2),
		LocalRoutesCount: h.chance(2), BlackholesAreFree: h.chance(2), SharedBucket: h.chance(2),
	}
	e.Configure(func(s *ec2sim.Settings) {
		s.Quirks, s.Lag, s.Throttle, s.Quotas = e.quirks, e.lag, true, e.quotas
		s.Deny = func(c ec2sim.Call) bool {
			return e.deniedTable != "" && c.Table() == e.deniedTable || e.upstreamIAM && ec2sim.UpstreamPolicy(c)
		}
	})
	h.say("EC2: %+v, upstream's IAM policy %t, lag %s, slow reads %s", e.quirks, e.upstreamIAM, e.lag, e.slowReads)
	return e
}

// changeTable is somebody else's change to a table.
func (e *ec2) changeTable(id string, change func(*ec2sim.Table)) {
	e.writes[slot{table: id}] = write{at: e.h.now}
	e.Update(func(w *ec2sim.World) { change(w.Table(id)) })
}

func refusal(status int, code, message string) error {
	return &smithyhttp.ResponseError{
		Response: &smithyhttp.Response{Response: &http.Response{StatusCode: status}}, Err: &smithy.GenericAPIError{Code: code, Message: message},
	}
}

var (
	errInternal  = refusal(http.StatusInternalServerError, "InternalError", "An internal error has occurred")
	errThrottled = refusal(http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded")
	errExpired   = refusal(http.StatusBadRequest, "RequestExpired", "Request has expired")
)

// admit decides what becomes of a call. It returns an error if the call is refused before EC2 looks at it.
func (e *ec2) admit(call ec2sim.Call) (ec2sim.Fault, error) {
	switch n := e.h.IntN(10); {
	case e.expired:
		return ec2sim.NoFault, errExpired
	case e.Throttles(call):
		return ec2sim.NoFault, errThrottled
	case n < len(e.faults):
		return e.faults[n], nil
	}
	return ec2sim.NoFault, nil
}

func hangs(fault ec2sim.Fault) bool { return fault == ec2sim.Hang || fault == ec2sim.HangAfter }

// read returns how long the answer to a read takes, and the error of one that fails.
func (e *ec2) read(action vpc.Action) (time.Duration, error) {
	took := e.h.readTime(e.slowReads)
	switch fault, err := e.admit(ec2sim.Call{Action: string(action)}); {
	case err != nil:
		return took, err
	case hangs(fault):
		return callTimeout, context.DeadlineExceeded
	case fault != ec2sim.NoFault:
		return took, errInternal
	}
	return took, nil
}

func callFor(w loop.Write) ec2sim.Call {
	c := w.Change
	params := url.Values{"RouteTableId": {c.Table}, "NetworkInterfaceId": {c.Interface}}
	switch {
	case c.Op == plan.DisableCheck:
		params = url.Values{"InstanceId": {c.Instance}, "NetworkInterfaceId": {c.Interface}, "SourceDestCheck.Value": {"false"}}
	case c.Destination.Addr().Is6():
		params.Set("DestinationIpv6CidrBlock", c.Destination.String())
	default:
		params.Set("DestinationCidrBlock", c.Destination.String())
	}
	return ec2sim.Call{Time: w.Sent, Action: string(w.Action), Params: params}
}

// write sends a write. When it arrives, arrive is given the function that carries it out.
func (e *ec2) write(w loop.Write, arrive func(carryOut func()), answer func(error)) {
	call := callFor(w)
	fault, err := e.admit(call)
	if err != nil {
		e.h.after(50*time.Millisecond, func() { answer(err) })
		return
	}
	e.h.after(50*time.Millisecond+e.h.upTo(500*time.Millisecond), func() {
		arrive(func() {
			// Package vpc takes the delete of a missing route for a success.
			if r := e.Write(call, fault); r != nil && (w.Action != vpc.DeleteRoute || r.Code != "InvalidRoute.NotFound") {
				err = refusal(r.Status, r.Code, r.Message)
			}
		})
		took := e.h.upTo(200 * time.Millisecond)
		if hangs(fault) {
			took, err = w.Sent.Add(callTimeout).Sub(e.h.now), context.DeadlineExceeded
		}
		e.h.after(took, func() { answer(err) })
	})
}

// managedTables returns what one read shows. The Nodes' subnets use no other tables.
func (e *ec2) managedTables() (tables []plan.Table) {
	w := e.Read()
	for _, table := range w.Tables {
		if managed(table) {
			tables = append(tables, e.table(w, table))
		}
	}
	return tables
}

func (e *ec2) table(w *ec2sim.World, t *ec2sim.Table) plan.Table {
	table := plan.Table{ID: t.ID, Tags: maps.Clone(t.Tags), Main: t.Main, Routes: make([]plan.Route, 0, 2+len(t.Routes))}
	for _, subnet := range w.Subnets {
		if subnet.Table == t.ID {
			table.Subnets = append(table.Subnets, subnet.ID)
		}
	}
	for _, cidr := range w.VPCs[0].CIDRs {
		table.Routes = append(table.Routes, plan.Route{Destination: netip.MustParsePrefix(cidr), Origin: plan.Local, Gateway: "local"})
	}
	for _, r := range t.Routes {
		route := plan.Route{Destination: netip.MustParsePrefix(r.Destination), Origin: plan.Static, Gateway: r.Target, Blackhole: r.State == "blackhole"}
		if strings.HasPrefix(r.Target, "eni-") {
			instance := instanceWith(w, r.Target)
			route.Gateway, route.Interface, route.Blackhole = "", r.Target, !instance.Forwards()
			if e.quirks.ShownOnRoutes(instance) {
				route.Instance = instance.ID
			}
		}
		table.Routes = append(table.Routes, route)
	}
	return table
}

// instanceWith returns the instance that has, or had, an interface.
func instanceWith(w *ec2sim.World, eni string) *ec2sim.Instance {
	for _, instance := range w.Instances {
		for i := range instance.Interfaces {
			if instance.Interfaces[i].ID == eni {
				return instance
			}
		}
	}
	return nil
}

// lookUp answers for each instance as package vpc does once it has split off an impaired zone.
func (e *ec2) lookUp(zones map[string]string, answer func(vpc.Lookup)) {
	took, err := e.read(vpc.DescribeInstances)
	w, found, failed := e.Read(), vpc.Lookup{}, vpc.Lookup{Err: cmp.Or(err, errInternal)}
	for _, id := range slices.Sorted(maps.Keys(zones)) {
		if instance := e.instance(w, id); err != nil || e.impairedZone != "" && instance.Zone == e.impairedZone {
			failed.Failed = append(failed.Failed, id)
		} else {
			found.Instances = append(found.Instances, instance)
		}
	}
	if len(found.Instances) > 0 {
		e.h.after(took, func() { answer(found) })
	}
	if len(failed.Failed) > 0 {
		e.h.after(took+e.h.upTo(time.Second), func() { answer(failed) })
	}
}

func (e *ec2) instance(w *ec2sim.World, id string) plan.Instance {
	i := w.Instance(id)
	if i == nil {
		return plan.Instance{ID: id, State: plan.NotFound}
	}
	instance := plan.Instance{ID: id, State: plan.State(i.State), Zone: w.Subnet(i.Subnet).Zone, Clusters: plan.ClusterIDs(i.Tags)}
	if i.State != "terminated" || e.quirks.TerminatedKeepsFields {
		instance.VPC = ec2sim.VPCID
		for _, eni := range i.Interfaces {
			instance.Interfaces = append(instance.Interfaces, plan.Interface{
				ID: eni.ID, Subnet: i.SubnetOf(eni), Addresses: []netip.Addr{netip.MustParseAddr(eni.Address)}, SourceDestCheck: eni.SourceDestCheck, Device: eni.Device,
			})
		}
	}
	return instance
}
