package loop

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

func change(op plan.Op, table, cidr, eni string) plan.Change {
	destination, _ := netip.ParsePrefix(cidr)
	return plan.Change{Op: op, Table: table, Destination: destination, Interface: eni, Priority: plan.Joining}
}

func TestRaces(t *testing.T) {
	inFlight := inFlight{}
	create := Write{Change: change(plan.Create, "a", "100.96.0.0/24", "eni-1")}
	inFlight.add(create)
	for c, want := range map[plan.Change]bool{
		change(plan.Create, "a", "100.96.0.0/24", "eni-1"): true,
		change(plan.Create, "b", "100.96.0.0/24", "eni-1"): false,
		change(plan.Create, "b", "100.96.0.0/25", "eni-2"): true,
		change(plan.Delete, "b", "100.96.0.0/24", ""):      true,
		change(plan.Create, "a", "100.96.1.0/24", "eni-2"): false,
		change(plan.DisableCheck, "", "", "eni-2"):         false,
	} {
		require.Equal(t, want, inFlight.races(&c), c)
	}
	inFlight.remove(create)
	require.False(t, inFlight.races(&create.Change))
}
