package ec2sim

// NATGateway is a public NAT gateway. A route to one that is not available, or not listed, is a blackhole.
type NATGateway struct {
	ID, Subnet string
	// State is "available" or "deleted". EC2 lists a deleted gateway for about an hour.
	State string
	// Address is in its subnet. PublicAddress is the one that the internet sees.
	Address, PublicAddress string
}

// Available reports whether the gateway exists and forwards.
func (n *NATGateway) Available() bool { return n != nil && n.State == "available" }

// TransitAttachment attaches a VPC to a transit gateway, whose traffic enters the VPC in Subnets.
type TransitAttachment struct {
	ID, Gateway, VPC, State string
	Subnets                 []string
}

// NATGateway returns the NAT gateway with the ID, or nil.
func (w *World) NATGateway(id string) *NATGateway {
	return element(w.NATGateways, func(n NATGateway) bool { return n.ID == id })
}

func (s *Sim) describeTransitAttachments(call Call, out *document) *apiError {
	attachments, err := query[TransitAttachment]{
		idParam: "TransitGatewayAttachmentIds", notFound: "InvalidTransitGatewayAttachmentID.NotFound", maxResults: 1000,
		id: func(a TransitAttachment) string { return a.ID },
		fields: func(a TransitAttachment) (fields, Tags) {
			return fields{"vpc-id": {a.VPC}, "transit-gateway-id": {a.Gateway}, "transit-gateway-attachment-id": {a.ID}, "state": {a.State}}, nil
		},
	}.run(s, call, s.visible().TransitAttachments, out)
	set(out, "transitGatewayVpcAttachments", attachments, func(a TransitAttachment) {
		out.text("transitGatewayAttachmentId", a.ID, "transitGatewayId", a.Gateway, "vpcId", a.VPC, "vpcOwnerId", Account, "state", a.State)
		out.element("subnetIds", func() {
			for _, subnet := range a.Subnets {
				out.text("item", subnet)
			}
		})
	})
	return err
}
