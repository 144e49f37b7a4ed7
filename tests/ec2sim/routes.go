package ec2sim

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

const defaultQuota = 500

func (s *Sim) table(call Call) (*Table, *apiError) {
	if !strings.HasPrefix(call.Table(), "rtb-") {
		return nil, reject("InvalidRouteTableId.Malformed", "Invalid id: %q", call.Table())
	}
	if table := s.world.Table(call.Table()); table != nil {
		return table, nil
	}
	return nil, reject("InvalidRouteTableID.NotFound", "The routeTable ID '%s' does not exist", call.Table())
}

// slot returns the table and the destination, with host bits cleared, that a call names.
func (s *Sim) slot(call Call) (*Table, netip.Prefix, *apiError) {
	table, err := s.table(call)
	if err != nil {
		return nil, netip.Prefix{}, err
	}
	prefix, parseErr := netip.ParsePrefix(call.Destination())
	if parseErr != nil || prefix.Addr().Is6() != call.Params.Has("DestinationIpv6CidrBlock") {
		return nil, prefix, reject("InvalidParameterValue",
			"Value (%s) for parameter destinationCidrBlock is invalid. This is not a valid CIDR block.", call.Destination())
	}
	return table, prefix.Masked(), nil
}

// target returns the interface or gateway that a call points a route at.
func (s *Sim) target(call Call, table *Table) (string, *apiError) {
	var targets []string
	for _, param := range []string{"InstanceId", "NetworkInterfaceId", "GatewayId", "NatGatewayId", "TransitGatewayId", "VpcPeeringConnectionId"} {
		if id := call.Params.Get(param); id != "" {
			targets = append(targets, id)
		}
	}
	if len(targets) == 0 {
		return "", reject("MissingParameter", "The request must contain exactly one target")
	} else if len(targets) > 1 {
		return "", reject("InvalidParameterCombination", "The request must contain exactly one target")
	}

	id := targets[0]
	var instance *Instance
	switch {
	case call.Params.Has("InstanceId"):
		var err *apiError
		if instance, err = s.soleInterfaceInstance(id); err != nil {
			return "", err
		}
		id = instance.Primary().ID
	case call.Params.Has("NetworkInterfaceId"):
		if instance, _ = s.world.Attached(id); instance == nil {
			return "", reject("InvalidNetworkInterfaceID.NotFound", "The networkInterface ID '%s' does not exist", id)
		}
	default:
		return id, nil
	}
	if instance.State != "running" && (call.Params.Has("InstanceId") || s.settings.StoppedTargetFails) {
		return "", reject("IncorrectInstanceState", "Instance with state '%s' is not valid for this operation.", instance.State)
	}
	if s.world.Subnet(instance.Subnet).VPC != table.VPC {
		return "", reject("InvalidParameterValue", "Route table %s and interface %s belong to different networks", table.ID, id)
	}
	return id, nil
}

func (s *Sim) checkDestination(table *Table, destination netip.Prefix) *apiError {
	inside := func(cidr string) bool {
		outer := netip.MustParsePrefix(cidr)
		return outer.Contains(destination.Addr()) && destination.Bits() >= outer.Bits()
	}
	vpcCIDRs := s.world.cidrs(table.VPC)
	isSubnet := slices.ContainsFunc(s.world.Subnets, func(n Subnet) bool { return n.VPC == table.VPC && n.CIDR == destination.String() })
	switch {
	case slices.Contains(vpcCIDRs, destination.String()):
		return alreadyExists(destination)
	case inside("169.254.168.0/22"), inside("fd00:ec2::/32"):
		return reject("InvalidParameterValue", "The destination CIDR block %s is reserved", destination)
	case !isSubnet && (table.Gateway != "" || slices.ContainsFunc(vpcCIDRs, inside)):
		return reject("InvalidParameterValue", "Route destination doesn't match any subnet CIDR blocks.")
	}
	return nil
}

func alreadyExists(destination netip.Prefix) *apiError {
	return reject("RouteAlreadyExists", "The route identified by %s already exists.", destination)
}

func (s *Sim) checkRoom(table *Table, destination netip.Prefix) *apiError {
	sameFamily := func(cidr string) bool { return strings.Contains(cidr, ":") == destination.Addr().Is6() }
	used := 0
	for _, route := range table.Routes {
		if !route.Static() || !sameFamily(route.Destination) {
			continue
		}
		if s.settings.BlackholesAreFree && strings.HasPrefix(route.Target, "eni-") {
			if holder, _ := s.world.Attached(route.Target); !holder.Forwards() {
				continue
			}
		}
		used++
	}
	for _, cidr := range s.world.cidrs(table.VPC) {
		if s.settings.LocalRoutesCount && sameFamily(cidr) {
			used++
		}
	}
	if used >= cmp.Or(s.settings.Quotas[table.ID], defaultQuota) {
		return reject("RouteLimitExceeded", "The maximum number of routes has been reached.")
	}
	return nil
}

func (s *Sim) createRoute(call Call, out *document) *apiError {
	table, destination, err := s.slot(call)
	if err != nil {
		return err
	}
	target, err := s.target(call, table)
	if err = cmp.Or(err, s.checkDestination(table, destination)); err != nil {
		return err
	}
	switch existing := table.Target(destination.String()); {
	case existing == "":
		if err := s.checkRoom(table, destination); err != nil {
			return err
		}
		table.Put(destination.String(), target)
	case existing != target || s.settings.DuplicateCreateFails:
		return alreadyExists(destination)
	}
	out.text("return", "true")
	return nil
}

func (s *Sim) replaceRoute(call Call, out *document) *apiError {
	table, destination, err := s.slot(call)
	if err != nil {
		return err
	}
	target, err := s.target(call, table)
	i := table.index(destination.String())
	switch {
	case err != nil:
		return err
	case i < 0 && s.settings.ReplaceNotFoundCode:
		return noSuchRoute(table, destination)
	case i < 0:
		return reject("InvalidParameterValue", "There is no route defined for '%s' in the route table. Use CreateRoute instead.", destination)
	case s.settings.ReplaceNeedsRoom:
		if err := s.checkRoom(table, destination); err != nil {
			return err
		}
	}
	if table.Routes[i].Target != target {
		s.beforeWrite(table, i, call)
		table.Put(destination.String(), target)
	}
	out.text("return", "true")
	return nil
}

func (s *Sim) deleteRoute(call Call, out *document) *apiError {
	table, destination, err := s.slot(call)
	if err != nil {
		return err
	}
	if slices.Contains(s.world.cidrs(table.VPC), destination.String()) {
		return reject("InvalidParameterValue", "cannot remove local route %s in route table %s", destination, table.ID)
	}
	i := table.index(destination.String())
	if i < 0 {
		return noSuchRoute(table, destination)
	}
	s.beforeWrite(table, i, call)
	table.Remove(destination.String())
	out.text("return", "true")
	return nil
}

func noSuchRoute(table *Table, destination netip.Prefix) *apiError {
	return reject("InvalidRoute.NotFound", "no route with destination-cidr-block %s in route table %s", destination, table.ID)
}

func (s *Sim) beforeWrite(table *Table, i int, call Call) {
	if s.settings.BeforeWrite != nil {
		s.settings.BeforeWrite(s.world, table, table.Routes[i], call)
	}
}
