package routes_test

import (
	"context"
	"log"
	"net/netip"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/client-go/informers"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
	"github.com/multiroute-ccm/multiroute/pkg/routes"
)

// A provider builds the Controller on the leader, before its informers start.
func Example() {
	var (
		ctx       context.Context                 // ends when the process stops leading
		ec2Client *ec2.Client                     // the provider's own
		factory   informers.SharedInformerFactory // from SetInformers
	)

	controller, err := routes.New(routes.Options{
		EC2:     ec2Client,
		Nodes:   factory.Core().V1().Nodes(),
		Cluster: plan.Cluster{ID: "prod", VPC: "vpc-0a1b2c3d", CIDRs: []netip.Prefix{netip.MustParsePrefix("100.96.0.0/11")}},
		Policy:  plan.DefaultPolicy(),
	})
	if err != nil {
		log.Fatal(err)
	}
	go controller.Run(ctx)

	var _ cloudprovider.Routes = controller // Return it from the provider's Routes method.
}
