package history

import (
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

	"github.com/multiroute-ccm/multiroute/pkg/controller/internal/gate"
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
	"github.com/multiroute-ccm/multiroute/tests/ec2sim"
)

// callTimeout is when package vpc gives up on a request.
const callTimeout = 15 * time.Second

// ec2 plays package vpc and the network between the loop and the simulator.
type ec2 struct {
	ec2sim.Direct
	h             *history
	quirks        ec2sim.Quirks
	restrictedIAM bool
	// sdk is nil unless the history is played through the real SDK.
	sdk *vpc.Client
	// slowReads is the longest that a read takes. It outlasts the faults.
	slowReads time.Duration

	// faults has the fault of one call in ten, for each of its entries.
	faults       []ec2sim.Fault
	expired      bool
	impairedZone string
	// quotas has the routes per family of the tables that take few.
	quotas map[string]int
}

func newEC2(h *history) *ec2 {
	e := &ec2{h: h, restrictedIAM: h.chance(2), quotas: map[string]int{}, slowReads: oneOf(h, 0, 0, 0, 3*time.Second, 7*time.Second)}
	e.Direct = ec2sim.NewDirect(ec2sim.ThreeZones(), func() time.Time { return h.now }, h.Rand)
	e.quirks = ec2sim.Quirks{
		DuplicateCreateFails: h.chance(2), StoppedTargetFails: h.chance(2), TerminatedKeepsID: h.chance(2), StoppedLosesID: h.chance(2),
		TerminatedKeepsFields: h.chance(2), ReplaceNotFoundCode: h.chance(2), ReplaceNeedsRoom: h.chance(2),
		LocalRoutesCount: h.chance(2), BlackholesAreFree: h.chance(2), SharedBucket: h.chance(2),
	}
	e.Configure(func(s *ec2sim.Settings) {
		s.Quirks, s.Lag, s.Throttle, s.Quotas = e.quirks, oneOf(h, 0, 2*time.Second, 8*time.Second), true, e.quotas
	})
	if h.throughSDK {
		e.sdk = &vpc.Client{API: e.Client(), VPC: ec2sim.VPCID}
	}
	e.mend()
	h.say("quirks %+v, restricted IAM %t, slow reads %s", e.quirks, e.restrictedIAM, e.slowReads)
	return e
}

func (e *ec2) mend() {
	e.faults, e.expired, e.impairedZone = nil, false, ""
	e.deny("")
}

func (e *ec2) deny(table string) {
	e.Configure(func(s *ec2sim.Settings) {
		s.Deny = func(c ec2sim.Call) bool {
			return table != "" && c.Table() == table || e.restrictedIAM && ec2sim.UpstreamPolicy(c)
		}
	})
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

// admit decides what becomes of a call. It returns an error if the call is refused at the door.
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
	took := 20*time.Millisecond + e.h.upTo(80*time.Millisecond)
	if e.slowReads > 0 {
		took = e.slowReads - e.h.upTo(e.slowReads/3)
	}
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

func callFor(w gate.Write) ec2sim.Call {
	call := ec2sim.Call{Time: w.Sent, Action: string(w.Action), Params: url.Values{}}
	switch c := w.Change; w.Action {
	case vpc.ModifyInstanceAttribute:
		call.Params = url.Values{"InstanceId": {c.Instance}, "SourceDestCheck.Value": {"false"}}
	case vpc.ModifyNetworkInterfaceAttribute:
		call.Params = url.Values{"NetworkInterfaceId": {c.Interface}, "SourceDestCheck.Value": {"false"}}
	default:
		destination := "DestinationCidrBlock"
		if c.Destination.Addr().Is6() {
			destination = "DestinationIpv6CidrBlock"
		}
		call.Params = url.Values{"RouteTableId": {c.Table}, destination: {c.Destination.String()}, "NetworkInterfaceId": {c.Interface}}
	}
	return call
}

func (e *ec2) write(w sentWrite, answer func(error)) {
	call := callFor(w.Write)
	fault, err := e.admit(call)
	if err != nil {
		e.h.after(50*time.Millisecond, func() { answer(err) })
		return
	}
	e.h.after(50*time.Millisecond+e.h.upTo(500*time.Millisecond), func() {
		var err error
		e.h.judgeEffect(w, func() { err = e.carryOut(w.Write, call, fault) })
		took := e.h.upTo(200 * time.Millisecond)
		if hangs(fault) {
			took, err = w.Sent.Add(callTimeout).Sub(e.h.now), context.DeadlineExceeded
		}
		e.h.after(took, func() { answer(err) })
	})
}

func (e *ec2) carryOut(w gate.Write, call ec2sim.Call, fault ec2sim.Fault) error {
	if e.sdk != nil {
		return e.writeBySDK(w, fault)
	}
	r := e.Write(call, fault)
	if r == nil || w.Action == vpc.DeleteRoute && r.Code == "InvalidRoute.NotFound" {
		return nil
	}
	return refusal(r.Status, r.Code, r.Message)
}

func (e *ec2) readTables() (tables []plan.Table, took time.Duration, err error) {
	switch took, err = e.read(vpc.DescribeRouteTables); {
	case err != nil:
	case e.sdk != nil:
		tables, err = e.sdk.Tables(context.Background())
	default:
		w := e.Read()
		for _, table := range w.Tables {
			tables = append(tables, e.table(w, table))
		}
	}
	return tables, took, err
}

func (e *ec2) readTable(id string) (table plan.Table, took time.Duration, err error) {
	switch took, err = e.read(vpc.DescribeRouteTables); {
	case err != nil:
	case e.sdk != nil:
		table, err = e.sdk.Table(context.Background(), id)
	default:
		w := e.Read()
		table = e.table(w, w.Table(id))
	}
	return table, took, err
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
			holder := holderOf(w, r.Target)
			route.Gateway, route.Interface, route.Blackhole = "", r.Target, !holder.Forwards()
			if e.quirks.ShownOnRoutes(holder) {
				route.Instance = holder.ID
			}
		}
		table.Routes = append(table.Routes, route)
	}
	return table
}

// holderOf returns the instance that has, or had, an interface.
func holderOf(w *ec2sim.World, eni string) *ec2sim.Instance {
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
	var instances map[string]plan.Instance
	if err == nil {
		instances, err = e.readInstances(zones)
	}
	found, failed := vpc.Lookup{}, vpc.Lookup{Err: errInternal}
	for _, id := range slices.Sorted(maps.Keys(zones)) {
		switch {
		case err != nil:
			failed.Failed, failed.Err = append(failed.Failed, id), err
		case e.impairedZone != "" && instances[id].Zone == e.impairedZone:
			failed.Failed = append(failed.Failed, id)
		default:
			found.Instances = append(found.Instances, instances[id])
		}
	}
	if len(found.Instances) > 0 {
		e.h.after(took, func() { answer(found) })
	}
	if len(failed.Failed) > 0 {
		e.h.after(took+e.h.upTo(time.Second), func() { answer(failed) })
	}
}

func (e *ec2) readInstances(zones map[string]string) (map[string]plan.Instance, error) {
	if e.sdk != nil {
		return e.sdk.AllInstances(context.Background(), zones)
	}
	w, instances := e.Read(), make(map[string]plan.Instance, len(zones))
	for id := range zones {
		if instance := w.Instance(id); instance != nil {
			instances[id] = e.instance(w, instance)
		} else {
			instances[id] = plan.Instance{ID: id, State: plan.NotFound}
		}
	}
	return instances, nil
}

func (e *ec2) instance(w *ec2sim.World, i *ec2sim.Instance) plan.Instance {
	instance := plan.Instance{ID: i.ID, State: plan.State(i.State), Zone: w.Subnet(i.Subnet).Zone, Clusters: plan.ClusterIDs(i.Tags)}
	if i.State == "terminated" && !e.quirks.TerminatedKeepsFields {
		return instance
	}
	instance.VPC, instance.Subnet, instance.Primary, instance.SourceDestCheck = ec2sim.VPCID, i.Subnet, i.Primary().ID, i.Primary().SourceDestCheck
	for _, eni := range i.Interfaces {
		instance.Interfaces = append(instance.Interfaces, eni.ID)
		instance.Attached = append(instance.Attached, plan.Interface{
			ID: eni.ID, Subnet: i.SubnetOf(eni), Addresses: []netip.Addr{netip.MustParseAddr(eni.Address)}, SourceDestCheck: eni.SourceDestCheck,
			Card: eni.Card, Device: eni.Device,
		})
	}
	return instance
}

// used counts what takes up a table's quota for IPv4.
func (e *ec2) used(table *ec2sim.Table) int {
	used := 0
	if e.quirks.LocalRoutesCount {
		used++
	}
	for _, route := range table.Routes {
		if e.takesRoom(route) {
			used++
		}
	}
	return used
}

func (e *ec2) takesRoom(route ec2sim.Route) bool {
	free := e.quirks.BlackholesAreFree && strings.HasPrefix(route.Target, "eni-") && !holderOf(e.Truth(), route.Target).Forwards()
	return !free && destinationOf(route).Addr().Is4()
}
