package nodes

// Hold says what becomes of the hold of a joining Node that is not ready.
type Hold uint8

// The choices.
const (
	// LeaveHold is for a Node of which too little is known: it stays held, or not held, as it is.
	LeaveHold Hold = iota
	WantHold
	// EndHold is for a Node that waits for its pod CIDR. The CNI's operator, which hands those out, may have to run on it.
	EndHold
)

// situation is everything that a Node's marks depend on.
type situation struct {
	// ec2 is set for a Node that is an EC2 instance, and foreign for one whose providerID
	// is something else. A Node with no providerID yet is neither.
	ec2, foreign bool
	// ready is set once the Node has been found ready, and inService once pods may run on it.
	ready, inService bool
	// cause says why the Node is not ready, and waited whether it has not been for long enough to say so.
	cause  string
	waited bool
	hold   Hold
	// othersTrueIsOld is set once another's NetworkUnavailable=True has stood for long enough to be cleared.
	othersTrueIsOld bool
	// holdNodes is the operator's choice, and contested is set if something keeps clearing our hold.
	holdNodes, contested bool
	// patchedLately is set for a pass after each patch of the conditions.
	patchedLately bool
}

// conditions returns the patch that a Node's conditions need, which may be empty.
func conditions(marks Marks, s situation) Patch {
	switch {
	case !s.ec2:
		return Patch{}
	case s.ready:
		return whenReady(marks, s)
	}
	return whenNotReady(marks, s)
}

func whenReady(marks Marks, s situation) Patch {
	var patch Patch
	if marks.Routes != Ready {
		patch.Routes = Ready
	}
	switch {
	case !s.holdNodes:
		patch.SetNetwork = marks.Network == Held
	case marks.Network == OthersTrue && !s.othersTrueIsOld:
		// Calico sets it while it restarts, and pods that start meanwhile have no network. It is
		// cleared in the end, because Calico never takes it back if it returns with its backend off.
	case marks.Routes != Ready && marks.Network != RouteCreated,
		// Another's False is left alone: a CNI may write its own on every update. A True
		// is cleared, but not so often that the two could keep each other busy.
		(marks.Network == Held || marks.Network == OthersTrue) && !s.patchedLately:
		patch.SetNetwork, patch.Network = true, RouteCreated
	}
	return patch
}

func whenNotReady(marks Marks, s situation) Patch {
	var patch Patch
	// The startup taint keeps pods off already. Karpenter knows to wait for it, but would take
	// a hold as a reason to launch another Node for the same pods, again and again.
	neverHeld := s.inService || !s.holdNodes || marks.Tainted
	switch {
	case marks.Network == Held:
		patch.SetNetwork = neverHeld || s.waited && s.hold == EndHold
	case marks.Network == OthersTrue:
		// It keeps pods off too, and would be lost if ours took its place.
	case s.waited && s.hold == WantHold && !neverHeld && !s.contested:
		patch.SetNetwork, patch.Network = true, Held
	}

	routes := Joining
	if s.inService {
		routes = InService
	}
	if s.waited && (patch.SetNetwork || marks.Routes != routes || marks.Message != s.cause && !s.patchedLately) {
		patch.Routes, patch.Message = routes, s.cause
	}
	return patch
}

// losesTaint reports whether the startup taint is to be removed.
func losesTaint(marks Marks, s situation) bool {
	return marks.Tainted && (s.ready && s.ec2 || s.foreign)
}
