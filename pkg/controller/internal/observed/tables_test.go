package observed

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/multiroute-ccm/multiroute/pkg/plan"
)

var slot = Slot{Table: "a", Destination: netip.MustParsePrefix("100.96.0.0/24")}

func at(seconds int) time.Time { return time.Date(2026, 1, 1, 0, 0, seconds, 0, time.UTC) }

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

// settled returns a cache whose leader has long been reading, and whose slot leads to eni-old.
func settled() *Tables {
	c := NewTables(10 * time.Second)
	c.AcceptAll([]plan.Table{holding("eni-old")}, at(0))
	c.AcceptAll([]plan.Table{holding("eni-old")}, at(100))
	return c
}

func TestOwnWritesOutrankReadsThatMayLag(t *testing.T) {
	for name, test := range map[string]struct {
		wrote, read string
		readAt      int
		want        string
		upToDate    bool
		recheck     time.Time
	}{
		"a create that shows":          {"eni-new", "eni-new", 102, "eni-new", true, time.Time{}},
		"a create that does not":       {"eni-new", "", 102, "eni-new", false, at(111)},
		"a replace that does not":      {"eni-new", "eni-old", 110, "eni-new", false, at(111)},
		"a delete that does not":       {"", "eni-old", 102, "", false, at(111)},
		"a delete that shows":          {"", "", 102, "", true, time.Time{}},
		"a create that has been wiped": {"eni-new", "", 111, "", true, time.Time{}},
	} {
		t.Run(name, func(t *testing.T) {
			c := settled()
			c.Wrote(slot, route(test.wrote), at(101))
			c.AcceptAll([]plan.Table{holding(test.read)}, at(test.readAt))
			require.ElementsMatch(t, holding(test.want).Routes, c.View()[0].Routes)
			upToDate, _ := c.UpToDate(slot)
			require.Equal(t, test.upToDate, upToDate)
			require.Equal(t, test.recheck, c.Recheck())
		})
	}
}

func TestUnknownOutcomesAreWaitedOut(t *testing.T) {
	for name, test := range map[string]struct {
		fail        func(*Tables, Slot, time.Time)
		safeToWrite bool
	}{
		"of a removal": {(*Tables).RemovalFailed, false},
		"of a create":  {(*Tables).CreateFailed, true},
	} {
		c := settled()
		test.fail(c, slot, at(101))
		c.AcceptAll([]plan.Table{holding("eni-old")}, at(110))
		safe, _ := c.SafeToWrite(slot)
		require.Equal(t, test.safeToWrite, safe, name)
		upToDate, from := c.UpToDate(slot)
		require.False(t, upToDate, name)
		require.Equal(t, at(111), from, name)

		c.AcceptAll([]plan.Table{holding("eni-old")}, at(111))
		upToDate, _ = c.UpToDate(slot)
		require.True(t, upToDate, name)
	}
}

func TestNewLeaderWaitsOutTheOldOnesWrites(t *testing.T) {
	c := NewTables(10 * time.Second)
	for _, step := range []struct {
		readAt int
		want   bool
	}{{5, false}, {14, false}, {15, true}} {
		c.AcceptAll([]plan.Table{holding("eni-old")}, at(step.readAt))
		upToDate, _ := c.UpToDate(slot)
		require.Equal(t, step.want, upToDate, step)
		require.Equal(t, step.want, c.PastPreviousLeader(), step)
	}
}

func TestEachTableIsAsOldAsItsOwnRead(t *testing.T) {
	c := settled()
	require.Equal(t, Timing{Sent: at(100), Answered: at(100)}, c.LastRead("a"), "it may have been on the first page")

	alone := Timing{Sent: at(105), Answered: at(108)}
	c.AcceptOne(holding("eni-new"), alone)
	c.AcceptAll([]plan.Table{{ID: "b"}, holding("eni-old")}, at(104))
	require.Equal(t, []plan.Table{holding("eni-new"), {ID: "b"}}, c.View(), "the slow read of all tables was overtaken")
	require.Equal(t, alone, c.LastRead("a"))
	require.Equal(t, 1, c.Size(plan.Quota{Table: "a", Family: plan.IPv4}))

	c.AcceptAll([]plan.Table{{ID: "b"}}, at(110))
	require.Len(t, c.View(), 1)
}
