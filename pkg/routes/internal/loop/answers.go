package loop

import (
	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/pace"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/retry"
	"github.com/multiroute-ccm/multiroute/pkg/routes/internal/tables"
	"github.com/multiroute-ccm/multiroute/pkg/vpc"
)

func (in Written) apply(s *step) {
	s.inFlight.Remove(in.Write)
	switch {
	case in.Err == nil:
		s.succeeded(in.Write)
	case vpc.Classify(in.Err) == vpc.Throttled:
		s.rates.of(in.Action).Throttled(in.Err, in.Sent, s.now)
		s.planSoon()
	default:
		s.failed(in.Write, in.Err)
	}
}

func (s *step) succeeded(write pace.Write) {
	change := &write.Change
	// With nothing failing, a plain create or cleanup changes nothing about the plan's other writes.
	routine := s.retries.Healthy() && !s.capacity.Scarce(change.Quota()) && change.Op != plan.Replace
	s.current.made[retry.KeyOf(change)] = true
	if routine && len(s.current.made) < len(s.current.Changes) && s.current.has(change) {
		s.planSoon()
	} else {
		s.planNow()
	}

	s.rates.of(write.Action).Accepted(s.now)
	s.retries.Succeeded(change, write.Sent)
	s.reporter.Wrote(write.Action, change, s.now)
	switch write.Action {
	case vpc.CreateRoute, vpc.ReplaceRoute:
		s.tables.Wrote(tables.SlotOf(change), &plan.Route{
			Destination: change.Destination, Origin: plan.Static, Instance: change.Instance, Interface: change.Interface,
			Blackhole: s.instances.Known()[change.Instance].State != plan.Running,
		}, s.now)
		if write.Action == vpc.CreateRoute {
			s.capacity.Created(change.Quota(), write.Sent)
		}
	case vpc.DeleteRoute:
		s.tables.Wrote(tables.SlotOf(change), nil, s.now)
		s.roomMade(change.Quota())
	default:
		s.instances.CheckTurnedOff(change.Instance, change.Interface, s.now)
	}
}

func (s *step) roomMade(quota plan.Quota) {
	s.capacity.RoomMade(quota, s.now)
	s.retries.RoomMade(quota)
}

func (s *step) failed(write pace.Write, err error) {
	s.planNow()
	change, slot, class := &write.Change, tables.SlotOf(&write.Change), vpc.Classify(err)
	switch {
	case write.Action == vpc.ReplaceRoute && class == vpc.RouteNotFound:
		s.tables.Wrote(slot, nil, s.now)
		return
	case write.Action == vpc.ReplaceRoute && (class == vpc.Denied || class == vpc.TableFull):
		s.noReplace[change.Table] = s.now.Add(replaceRetry)
		s.reporter.Info("ReplaceRoute was refused; deleting and creating instead", "table", change.Table, "err", err)
		return
	case class == vpc.TableFull && !s.capacity.Refused(change.Quota(), write.Sent, s.now):
		return
	case class == vpc.Uncertain && change.From != "":
		s.tables.RemovalFailed(slot, s.now)
		s.reading.tablesFrom.set(s.now.Add(lagBound))
	case write.Action == vpc.CreateRoute && (class == vpc.Uncertain || class == vpc.RouteExists):
		s.tables.CreateFailed(slot, s.now)
	}

	first := s.retries.Failed(change, err, write.Sent, s.now)
	s.reporter.WriteFailed(change, err, first)
	// The plan may have been made from something out of date. The backoff of the write is that of the read too.
	switch {
	case class == vpc.RouteExists, class == vpc.TableNotFound, class == vpc.ClientFault && first:
		s.reading.tablesFrom.set(s.now)
	case change.Instance != "" && (class == vpc.Rejected || class == vpc.InstanceNotFound || change.Op == plan.DisableCheck):
		s.instances.Refresh(change.Instance)
	}
}
