package loop

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var slot = Slot{Table: "a", Destination: netip.MustParsePrefix("100.96.0.0/24")}

func route(eni string) *plan.Route {
	if eni == "" {
		return nil
	}
	return &plan.Route{Destination: slot.Destination, Origin: plan.Static, Interface: eni}
}

func holding(eni string) plan.Table {
	table := plan.Table{ID: slot.Table}
	if eni != "" {
		table.Routes = []plan.Route{*route(eni)}
	}
	return table
}

func readTables(c *Tables, eni string, seconds int) {
	c.Sent = at(seconds)
	c.Accept([]plan.Table{holding(eni)}, at(seconds))
}

// settled returns a cache whose leader has long been reading, and whose slot leads to eni-old.
func settled() *Tables {
	c := &newSeen().Tables
	readTables(c, "eni-old", 0)
	readTables(c, "eni-old", 100)
	return c
}

func TestOwnWritesOutrankReadsThatMayLag(t *testing.T) {
	for name, test := range map[string]struct {
		wrote, read string
		readAt      int
		want        string
		upToDate    bool
	}{
		"a create that shows":          {"eni-new", "eni-new", 102, "eni-new", true},
		"a create that does not":       {"eni-new", "", 102, "eni-new", false},
		"a replace that does not":      {"eni-new", "eni-old", 110, "eni-new", false},
		"a delete that does not":       {"", "eni-old", 102, "", false},
		"a create that has been wiped": {"eni-new", "", 111, "", true},
	} {
		t.Run(name, func(t *testing.T) {
			c := settled()
			c.writes[slot] = write{at(101), route(test.wrote)}
			readTables(c, test.read, test.readAt)
			require.ElementsMatch(t, holding(test.want).Routes, c.View()[0].Routes)
			upToDate, _ := c.UpToDate(slot)
			require.Equal(t, test.upToDate, upToDate)
		})
	}
}

func TestUnknownOutcomeIsWaitedOut(t *testing.T) {
	c := settled()
	c.doubts[slot] = doubt{at: at(101)}
	readTables(c, "eni-old", 110)
	upToDate, from := c.UpToDate(slot)
	require.False(t, upToDate)
	require.Equal(t, at(111), from)

	readTables(c, "eni-old", 111)
	upToDate, _ = c.UpToDate(slot)
	require.True(t, upToDate)
}

func TestNewLeaderWaitsOutTheOldOnesWrites(t *testing.T) {
	c := &newSeen().Tables
	for _, step := range []struct {
		readAt int
		want   bool
	}{{5, false}, {14, false}, {15, true}} {
		readTables(c, "eni-old", step.readAt)
		upToDate, _ := c.UpToDate(slot)
		require.Equal(t, step.want, upToDate, step)
	}
}
